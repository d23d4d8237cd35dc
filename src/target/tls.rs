//! The TLS configuration of a connection.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::credentials::{ClientCertificate, address::Trust, expiry::Validity};
use crate::source::system_roots;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the CA holds no usable certificate")]
    Authority,
    #[error("the client certificate and key are unusable, or do not belong together")]
    Identity,
    #[error("TLS cannot be set up: {0}")]
    Provider(rustls::Error),
}

pub fn config(trust: &Trust, identity: Option<&ClientCertificate>) -> Result<ClientConfig, Error> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone());
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::Provider)?;
    let verifier = |authorities| Arc::new(Verifier { provider: provider.clone(), authorities });
    let builder = match trust {
        Trust::SystemRoots => builder.with_root_certificates(system_roots()),
        Trust::Authorities(certificates) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.clone());
            let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            let authorities = (certificates.clone(), chains.map_err(|_| Error::Authority)?);
            builder.dangerous().with_custom_certificate_verifier(verifier(Some(authorities)))
        }
        Trust::Anybody => builder.dangerous().with_custom_certificate_verifier(verifier(None)),
    };
    let mut config = match identity {
        Some(identity) => {
            let key = certified_key(identity, &provider).ok_or(Error::Identity)?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    };
    // One lasting connection has no use for a cache of sessions, which takes 14 KB.
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// rustls's own check that the two belong together refuses X.509 v1, which some distributions issue.
fn certified_key(identity: &ClientCertificate, provider: &CryptoProvider) -> Option<CertifiedKey> {
    let key = provider.key_provider.load_private_key(identity.key.clone_key()).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(identity.chain.first()?).ok()?;
    let matches = key.public_key().is_none_or(|public| *public == *certificate.public_key().raw);
    matches.then(|| CertifiedKey::new(identity.chain.clone(), key))
}

/// Accepts what kubectl accepts: a chain to one of the authorities, or one of them itself.
#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    /// Without them, any certificate will do.
    authorities: Option<(Vec<CertificateDer<'static>>, Arc<WebPkiServerVerifier>)>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some((pinned, chains)) = &self.authorities else { return Ok(ServerCertVerified::assertion()) };
        if !pinned.contains(certificate) {
            return chains.verify_server_cert(certificate, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        match (Validity::of_certificate(certificate).ok_or(CertificateError::BadEncoding)?, Timestamp::now())
        {
            (validity, now) if now < validity.from => Err(CertificateError::NotValidYet.into()),
            (validity, now) if now > validity.until => Err(CertificateError::Expired.into()),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
