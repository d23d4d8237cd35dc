//! A TCP proxy in front of an API server, for outages and delays.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
    time::Instant,
};

use crate::{Port, RUNTIME, Server, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Open,
    /// Adds this much to each round trip.
    Slow(Duration),
    /// Accepts connections and passes nothing, like a stopped process. What was sent arrives later.
    Hanging,
    /// Resets all connections, and refuses new ones.
    Down,
}

pub struct Proxy {
    port: Port,
    upstream: u16,
    mode: watch::Sender<Mode>,
    /// Ends the open connections. With `true`, neither side is told.
    resets: watch::Sender<bool>,
    accepted: Arc<AtomicUsize>,
    listening: Option<JoinHandle<()>>,
}

impl Proxy {
    pub fn new(server: &Server, mode: Mode) -> Self {
        let (port, upstream) = (Port::reserve(), server.port.number);
        let mut proxy = Self {
            port,
            upstream,
            mode: watch::Sender::new(mode),
            resets: watch::Sender::default(),
            accepted: Arc::default(),
            listening: None,
        };
        proxy.set(mode);
        proxy
    }

    pub fn url(&self) -> String {
        self.port.url("https")
    }

    /// How many connections it has ever accepted.
    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }

    pub fn set(&mut self, mode: Mode) {
        self.mode.send_replace(mode);
        if let Some(listening) = self.listening.take_if(|_| mode == Mode::Down) {
            listening.abort();
            RUNTIME.block_on(listening).ok();
        } else if self.listening.is_none() && mode != Mode::Down {
            // A child that another thread is starting may hold the last listener for a moment.
            let listener = until("the port is free again", || {
                let bound = RUNTIME.block_on(TcpListener::bind(("127.0.0.1", self.port.number)));
                bound.map_err(|error| error.to_string())
            });
            self.listening = Some(RUNTIME.spawn(serve(
                listener,
                self.upstream,
                self.mode.subscribe(),
                self.resets.clone(),
                self.accepted.clone(),
            )));
        }
    }

    /// Resets the connections that are open, and goes on accepting new ones.
    pub fn reset(&self) {
        self.resets.send_replace(false);
    }

    /// Leaves the connections that are open half-open, as a NAT does that has lost its table. New ones work.
    pub fn strand(&self) {
        self.resets.send_replace(true);
    }

    /// Puts another cluster at the same address.
    pub fn redirect(&mut self, server: &Server) {
        self.set(Mode::Down);
        self.upstream = server.port.number;
        self.set(Mode::Open);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Mode::Down);
    }
}

/// Makes a server reachable at another address too, until this process ends.
pub(crate) fn expose(server: &Server, address: (&str, u16)) {
    let (listener, upstream) = (RUNTIME.block_on(TcpListener::bind(address)).unwrap(), server.port.number);
    RUNTIME.spawn(async move {
        let (_open, mode) = watch::channel(Mode::Open);
        serve(listener, upstream, mode, watch::Sender::default(), Arc::default()).await;
    });
}

async fn serve(
    listener: TcpListener,
    upstream: u16,
    mode: watch::Receiver<Mode>,
    resets: watch::Sender<bool>,
    accepted: Arc<AtomicUsize>,
) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        accepted.fetch_add(1, Ordering::Relaxed);
        while connections.try_join_next().is_some() {}
        let (mode, mut resets) = (mode.clone(), resets.subscribe());
        connections.spawn(async move {
            let server = TcpStream::connect(("127.0.0.1", upstream)).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            let ((from_client, to_client), (from_server, to_server)) =
                (client.into_split(), server.into_split());
            let pumps = async {
                tokio::try_join!(
                    pump(from_client, to_server, mode.clone()),
                    pump(from_server, to_client, mode)
                )
            };
            let mut pumps = std::pin::pin!(pumps);
            tokio::select! {
                result = &mut pumps => return result.map(drop),
                _ = resets.changed() => {}
            }
            if *resets.borrow() {
                std::future::pending::<()>().await;
            }
            Ok(())
        });
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut mode: watch::Receiver<Mode>,
) -> std::io::Result<()> {
    let (queue, mut queued) = mpsc::unbounded_channel();
    let reading = async move {
        let mut buffer = vec![0; 32 << 10];
        while let count @ 1.. = from.read(&mut buffer).await? {
            queue.send((Instant::now(), buffer[..count].to_vec())).ok();
        }
        Ok(())
    };
    let writing = async move {
        while let Some((arrived, bytes)) = queued.recv().await {
            let passing =
                mode.wait_for(|mode| matches!(mode, Mode::Open | Mode::Slow(_))).await.map(|mode| *mode);
            if let Mode::Slow(delay) = passing.map_err(std::io::Error::other)? {
                tokio::time::sleep_until(arrived + delay / 2).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(reading, writing).map(drop)
}
