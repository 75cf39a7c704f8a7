//! A connection between two nodes: frames, and the handshake in which each proves the secret.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::Stream;
use crate::node::{Node, decode, encode, random};
use crate::raft::SeatId;

/// Starts each side's first frame, before the version.
const GREETING: &[u8] = b"warren cluster ";
/// Of all that nodes say to each other. Any change that the last version could not take raises it.
const VERSION: u8 = 1;
const STRANGER_BYTES_MAX: usize = 4096;
/// Above a transaction of the largest messages that the settings allow.
const FRAME_BYTES_MAX: usize = 2 << 30;
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(2);
/// A declared length takes memory only as its bytes come.
const READ_BYTES_MAX: usize = 1 << 20;
const READ_BYTES_MIN: usize = 4096;
pub(crate) const USUAL_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Link {
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
    pub(crate) other: Hello,
}

pub(crate) struct Reader {
    half: ReadHalf<Box<dyn Stream>>,
    buffer: BytesMut,
    bytes_max: usize,
}

pub(crate) struct Writer {
    half: WriteHalf<Box<dyn Stream>>,
    /// The next frame is likely to be as long.
    last_len: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) name: String,
    /// `None` for a node that is in none yet.
    pub(crate) cluster: Option<u64>,
    disk: SeatId,
    nonce: [u64; 2],
}

impl Reader {
    pub(crate) fn new(half: ReadHalf<Box<dyn Stream>>) -> Self {
        Self { half, buffer: BytesMut::new(), bytes_max: STRANGER_BYTES_MAX }
    }

    /// For a node that has proved the secret.
    pub(crate) fn trusting(self) -> Self {
        Self { bytes_max: FRAME_BYTES_MAX, ..self }
    }

    /// Fails if no byte comes for this long. Nothing is lost if it is cancelled.
    pub(crate) async fn read<T: DeserializeOwned>(&mut self, patience: Duration) -> io::Result<T> {
        decode(&self.read_frame(patience).await?)
    }

    pub(crate) async fn read_frame(&mut self, patience: Duration) -> io::Result<Bytes> {
        loop {
            let len = self.buffer.first_chunk().map(|&it| u32::from_be_bytes(it) as usize);
            let missing = match len {
                Some(len) if len > self.bytes_max => {
                    return Err(refused(
                        "it does not speak the protocol of a cluster; is TLS on at one end only?",
                    ));
                }
                Some(len) if self.buffer.len() >= 4 + len => {
                    self.buffer.advance(4);
                    let frame = self.buffer.split_to(len).freeze();
                    // Or an idle link would keep the room of its largest frame.
                    if self.buffer.is_empty() && len > READ_BYTES_MIN {
                        self.buffer = BytesMut::new();
                    }
                    return Ok(frame);
                }
                len => 4 + len.unwrap_or(0) - self.buffer.len(),
            };
            self.buffer.reserve(missing.clamp(READ_BYTES_MIN, READ_BYTES_MAX));
            match timeout(patience, self.half.read_buf(&mut self.buffer)).await? {
                Ok(1..) => {}
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
                // Without TLS's advice on a missing goodbye: frames show where they end.
                _ => return Err(ErrorKind::UnexpectedEof.into()),
            }
        }
    }
}

impl Writer {
    /// The link is of no more use if this is cancelled.
    pub(crate) async fn write(&mut self, value: &(impl Serialize + Sync)) -> io::Result<()> {
        let mut frame = Vec::with_capacity(self.last_len.min(READ_BYTES_MAX));
        frame.extend([0; 4]);
        rmp_serde::encode::write_named(&mut frame, value).map_err(io::Error::other)?;
        self.write_frame(frame).await
    }

    /// Its first four bytes are left for its length.
    async fn write_frame(&mut self, mut frame: Vec<u8>) -> io::Result<()> {
        let len = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        self.last_len = frame.len();
        frame[..4].copy_from_slice(&len.to_be_bytes());
        for piece in frame.chunks(READ_BYTES_MAX) {
            timeout(6 * USUAL_PATIENCE, self.half.write_all(piece)).await??;
        }
        timeout(6 * USUAL_PATIENCE, self.half.flush()).await?
    }
}

/// The kind of the errors that an operator must hear of.
pub const REFUSAL: ErrorKind = ErrorKind::PermissionDenied;

fn refused(reason: impl Into<String>) -> io::Error {
    io::Error::new(REFUSAL, reason.into())
}

/// What follows the greeting in a node's first frame.
pub(crate) fn hello_in(frame: &[u8]) -> io::Result<&[u8]> {
    match frame.strip_prefix(GREETING) {
        Some([VERSION, hello @ ..]) => Ok(hello),
        Some([other, ..]) => Err(refused(format!(
            "it speaks version {other} of the cluster's protocol, and this node version {VERSION}"
        ))),
        _ => Err(refused("it is no node of Warren's")),
    }
}

impl Link {
    pub(crate) async fn dial(node: &Node, name: &str) -> io::Result<Self> {
        let address = node.address_of(name).ok_or_else(|| io::Error::other("it is no member"))?;
        let open = async {
            let (mut link, proofs) =
                Self::greet(node, node.network.connect(&address).await?, true).await?;
            link.writer.write(&proofs.own()).await?;
            let proof = link.reader.read::<Result<Bytes, String>>(HANDSHAKE_TIME_MAX).await?;
            proofs.check(
                &proof.map_err(|reason| refused(format!("it refuses this node: {reason}")))?,
            )?;
            match link.other.name == name {
                true => link.admit(node),
                false => Err(refused(format!("the node at {address} is {:?}", link.other.name))),
            }
        };
        timeout(HANDSHAKE_TIME_MAX, open).await?
    }

    /// A stranger gets no proof to guess the secret from.
    pub(crate) async fn answer(node: &Node, stream: Box<dyn Stream>) -> io::Result<Self> {
        let open = async {
            let (mut link, proofs) = Self::greet(node, stream, false).await?;
            let proof: Bytes = link.reader.read(HANDSHAKE_TIME_MAX).await?;
            let verdict = proofs.check(&proof).and_then(|()| link.check_identity(node));
            let reply = verdict.as_ref().map(|()| proofs.own()).map_err(ToString::to_string);
            link.writer.write(&reply).await?;
            verdict.and_then(|()| link.admit(node))
        };
        timeout(HANDSHAKE_TIME_MAX, open).await?
    }

    async fn greet(
        node: &Node,
        stream: Box<dyn Stream>,
        is_caller: bool,
    ) -> io::Result<(Self, Proofs)> {
        let (half, writer) = tokio::io::split(stream);
        let mut reader = Reader::new(half);
        let (name, cluster) = (node.settings.name.clone(), node.bulletin.borrow().cluster);
        let own = encode(&Hello { name, cluster, disk: node.disk, nonce: [random(), random()] });
        let mut writer = Writer { half: writer, last_len: 0 };
        writer.write_frame([&[0; 4], GREETING, &[VERSION], &own].concat()).await?;
        let theirs = reader.read_frame(HANDSHAKE_TIME_MAX).await?;
        let theirs = hello_in(&theirs)?;
        let proofs = Proofs::new(&node.settings.secret, (&own, theirs), is_caller);
        Ok((Self { reader, writer, other: decode(theirs)? }, proofs))
    }

    pub(crate) fn check_identity(&self, node: &Node) -> io::Result<()> {
        let Hello { name, disk, .. } = &self.other;
        if node.newest_roster().members.get(name).is_some_and(|it| it.former_disks.contains(disk)) {
            return Err(refused(format!(
                "the node {name:?} has had another data folder since this one"
            )));
        }
        match (self.other.cluster, node.bulletin.borrow().cluster) {
            (Some(theirs), Some(ours)) if theirs != ours => Err(refused(format!(
                "they belong to different clusters, {ours:016x} and {theirs:016x}"
            ))),
            _ if self.other.name == node.settings.name => {
                Err(refused(format!("both are named {:?}", self.other.name)))
            }
            _ => Ok(()),
        }
    }

    fn admit(mut self, node: &Node) -> io::Result<Self> {
        self.reader = self.reader.trusting();
        self.check_identity(node).map(|()| self)
    }
}

/// Each covers both hellos, with their nonces, and which side it is of. So none is of use twice.
struct Proofs {
    own: Hmac<Sha256>,
    theirs: Hmac<Sha256>,
}

impl Proofs {
    fn new(secret: &[u8], (own, theirs): (&[u8], &[u8]), is_caller: bool) -> Self {
        let proof = |of_caller: bool, first: &[u8], second: &[u8]| {
            let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes any key");
            let start = [u64::from(of_caller), first.len() as u64].map(u64::to_be_bytes);
            mac.chain_update(start.as_flattened()).chain_update(first).chain_update(second)
        };
        Self { own: proof(is_caller, own, theirs), theirs: proof(!is_caller, theirs, own) }
    }

    fn own(&self) -> Bytes {
        Bytes::copy_from_slice(&self.own.clone().finalize().into_bytes())
    }

    fn check(&self, proof: &[u8]) -> io::Result<()> {
        self.theirs.clone().verify_slice(proof).map_err(|_| refused("their cluster secrets differ"))
    }
}
