//! Waits for the cluster of a kubeconfig, and notices when it is lost.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    events::{Event, Events},
    kubeconfig::Kubeconfig,
};
use crate::{
    api::{Blocker, Reason},
    target::{self, Cluster, Fence, NOT_READY, STARTUP_TIMEOUT, Transport, TransportOptions, credentials},
    task::{Backoff, Limits, RetryPolicy, Waker},
};

const HEARTBEAT: Duration = Duration::from_secs(10);

pub struct Connection {
    kubeconfig: Kubeconfig,
    context: Option<String>,
    options: TransportOptions,
    trouble: Waker,
    /// With the content that it was made from. It is kept until its credential is refused, so a plugin runs only then.
    transport: Option<(Vec<Vec<u8>>, Arc<Transport>)>,
    /// Since when the API server has been answering, and saying that it is not ready.
    starting_since: Option<Instant>,
}

impl Connection {
    pub fn new(kubeconfig: Kubeconfig, context: Option<String>, limits: &'static Limits) -> Self {
        let options =
            TransportOptions { limits, environment: Arc::default(), local: None, fence: Fence::default() };
        Self {
            kubeconfig,
            context,
            options,
            trouble: Waker::default(),
            transport: None,
            starting_since: None,
        }
    }

    pub(super) fn fence(&self) -> &Fence {
        &self.options.fence
    }

    /// Fails only if waiting cannot help.
    pub(super) async fn wait(&mut self, events: &Events) -> Result<Arc<Cluster>, Blocker> {
        let mut backoff = Backoff::default();
        loop {
            let blocker = match self.try_once().await {
                Ok(cluster) => return Ok(cluster),
                Err(blocker) => blocker,
            };
            let is_malformed =
                matches!(blocker.reason, Reason::CredentialsIncomplete | Reason::CredentialsInvalid);
            if blocker.reason == Reason::CredentialsNotAllowed
                || (is_malformed && !self.kubeconfig.may_change())
            {
                return Err(blocker);
            }
            events.send(Event::Waiting(blocker));
            backoff.wait(RetryPolicy::Fast).await;
        }
    }

    pub async fn try_once(&mut self) -> Result<Arc<Cluster>, Blocker> {
        let transport = self.transport().await.map_err(|blocker| blocker.within("the kubeconfig"))?;
        let (id, is_starting) = tokio::join!(transport.identify(), transport.is_starting());
        self.starting_since =
            (is_starting && id.is_ok()).then(|| self.starting_since.unwrap_or_else(Instant::now));
        let id = id.map_err(|error| transport.diagnose(&error)).inspect_err(|blocker| {
            self.transport.take_if(|_| blocker.reason != Reason::Unreachable);
        })?;
        if self.starting_since.is_some_and(|since| since.elapsed() < STARTUP_TIMEOUT) {
            return Err(Blocker::new(Reason::Unreachable, NOT_READY).within(transport.server()));
        }
        Ok(Arc::new(Cluster::new(transport, id)))
    }

    async fn transport(&mut self) -> Result<Arc<Transport>, Blocker> {
        let contents = self.kubeconfig.read()?;
        if let Some((_, transport)) = self.transport.as_ref().filter(|(known, _)| *known == contents) {
            return Ok(transport.clone());
        }
        let settings =
            credentials::own::settings(&self.kubeconfig.parse(&contents, self.context.clone()).await?)
                .await?;
        let transport = Transport::new(settings, &self.options, self.trouble.clone())
            .map_err(|error| Blocker::new(Reason::CredentialsInvalid, error.to_string()))?;
        Ok(self.transport.insert((contents, Arc::new(transport))).1.clone())
    }

    /// Returns when the cluster no longer answers to this credential, or another cluster answers.
    pub(super) async fn lost(&self, cluster: &Cluster) -> Blocker {
        loop {
            timeout(HEARTBEAT, self.trouble.woken()).await.ok();
            self.trouble.reset();
            match cluster.transport.identify_again().await {
                Ok(id) if id != cluster.id => {
                    return Blocker::new(Reason::Unreachable, "the cluster was replaced");
                }
                Ok(_) | Err(target::Error::Throttled(_)) => {}
                Err(error) => return cluster.transport.diagnose(&error),
            }
        }
    }
}
