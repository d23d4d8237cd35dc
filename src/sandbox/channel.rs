//! How a process reaches the renderer, and what carries their messages: JSON, each behind its length.
//!
//! One connection is one run of a tool. Both sides are the same program, so the format may change freely.

use std::{io, os::fd::OwnedFd, path::PathBuf, process::Stdio, time::Duration};

use futures::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{net::UnixStream, process::Command, time::timeout};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::program::find_program;
use crate::{
    task::{Limits, Turn},
    text::MAX_BYTES,
};

/// Bytes are sent as Base64.
const MAX_MESSAGE_BYTES: usize = MAX_BYTES / 3 * 4 + (4 << 20);

/// A renderer that works has long got to a run by then, because each of the others has a deadline.
const QUEUE_DEADLINE: Duration = Duration::from_mins(5);

/// The first message on a connection. The renderer answers it with `null`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Tool {
    Helm,
    Kustomize,
}

/// Where a tool runs.
#[derive(Clone)]
pub enum Endpoint {
    /// A `whenready renderer` that listens on this socket.
    Socket(PathBuf),
    /// A child process for each run, which runs this program as the tool.
    Child(PathBuf),
}

impl Endpoint {
    /// Whether there is a program to run, as far as that can be told without running it.
    pub fn is_available(&self) -> bool {
        match self {
            Self::Socket(_) => true,
            Self::Child(program) => find_program(program).is_some(),
        }
    }

    /// Returns when it is this run's turn. Dropping the channel stops the tool.
    pub async fn connect(&self, tool: Tool, limits: &Limits) -> io::Result<Channel> {
        let mut channel = match self {
            Self::Socket(path) => Channel::new(UnixStream::connect(path).await?, None),
            Self::Child(program) => {
                let turn = limits.renders.acquire().await;
                let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
                ours.set_nonblocking(true)?;
                let flag = match tool {
                    Tool::Helm => "--helm",
                    Tool::Kustomize => "--kustomize",
                };
                let mut child = Command::new(std::env::current_exe()?);
                child.args(["renderer", flag]).arg(program).env_clear();
                child
                    .envs(["PATH", "TMPDIR"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
                child.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
                Channel::new(UnixStream::from_std(ours)?, Some(turn))
            }
        };
        channel.send(tool).await?;
        timeout(QUEUE_DEADLINE, channel.receive::<()>()).await?.map(|()| channel)
    }
}

pub struct Channel {
    frames: Framed<UnixStream, LengthDelimitedCodec>,
    /// On the side whose container runs the tool.
    turn: Option<Turn>,
}

impl Channel {
    pub fn new(stream: UnixStream, turn: Option<Turn>) -> Self {
        Self {
            frames: LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_framed(stream),
            turn,
        }
    }

    /// While the tool waits for a cluster, another may run.
    pub fn set_waiting(&self, is_waiting: bool) {
        self.turn.iter().for_each(|turn| turn.set_waiting(is_waiting));
    }

    pub async fn send(&mut self, message: impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(&message)?;
        drop(message);
        self.frames.send(bytes::Bytes::from(json)).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame =
            self.frames.next().await.ok_or_else(|| io::Error::other("it closed the connection"))??;
        // serde's message may quote the content.
        serde_json::from_slice(&frame).map_err(|_| io::Error::other("its message cannot be read"))
    }
}
