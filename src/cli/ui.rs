//! `whenready ui`
//!
//! ```text
//! watches ─▶ live.rs ─▶ page.rs, matrix.rs and detail.rs ─▶ server.rs ─▶ the browser, where page.js swaps in what changed
//! ```

mod detail;
mod live;
mod matrix;
mod page;
mod query;
mod server;

use std::{net::Ipv4Addr, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use tokio::net::TcpListener;

use self::{live::Live, page::Site};
use super::{error::Error, lease::LeaseArgs, management::Connector, output::print};

/// Serve a read-only page about the fleet, for a browser on this machine
#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1. Default: any that is free
    #[arg(long, default_value = "0", hide_default_value = true)]
    port: u16,
    /// In all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    lease: LeaseArgs,
}

pub async fn run(args: Args, cluster: &Connector) -> Result<(), Error> {
    let client = cluster.connect().await?;
    let namespace = (!args.all_namespaces).then(|| client.default_namespace().to_owned());
    live::check_access(&client, namespace.as_deref()).await?;
    let cannot_listen = |error| Error::Io(format!("listen on port {}", args.port), error);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await.map_err(cannot_listen)?;
    let mut random = [0; 24];
    aws_lc_rs::rand::fill(&mut random)
        .map_err(|_| Error::Input("the system has no random numbers".to_owned()))?;
    let token = URL_SAFE_NO_PAD.encode(random);
    let address = listener.local_addr().map_err(cannot_listen)?;
    print(&format!("Open http://{address}/{token}/ in a browser. Ctrl-C stops it.\n"))?;

    let live = Arc::<Live>::default();
    let site = Site { namespace: namespace.clone(), flags: cluster.flags() };
    tokio::select! {
        () = live.follow(&client, namespace.as_deref(), &args.lease) => Ok(()),
        result = server::serve(listener, token, site, live.clone()) => result.map_err(cannot_listen),
    }
}
