//! A client's bytes over TCP, TLS or WebSocket.

use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use warren_transport::Trust;

use super::{Address, Protocol};
use crate::{Error, Result};

const READ_BYTES: usize = 64 << 10;
const CLOSED: &str = "the broker closed the connection";

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub enum Link {
    Bytes(Box<dyn Stream>),
    /// With whether each line of the output is a text message.
    Messages(Box<WebSocketStream<Box<dyn Stream>>>, bool),
}

impl Link {
    pub async fn open(address: &Address, tls: Option<&Trust>) -> Result<Self> {
        let host = address.host.trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, address.port)).await.map_err(Error::of)?;
        socket.set_nodelay(true).map_err(Error::of)?;
        let stream: Box<dyn Stream> = match tls.filter(|_| address.has_tls) {
            Some(tls) => Box::new(tls.connect(host, socket).await.map_err(Error::of)?),
            None => Box::new(socket),
        };
        let Some(path) = &address.websocket_path else { return Ok(Self::Bytes(stream)) };
        let subprotocol = match address.protocol {
            Protocol::Amqp => "amqp",
            Protocol::Mqtt => "mqtt",
            Protocol::Stomp => "v12.stomp",
            Protocol::Json => "warren.json.v1",
        };
        let uri = format!("ws://{address}{path}").parse().map_err(Error::of)?;
        let request = ClientRequestBuilder::new(uri).with_sub_protocol(subprotocol);
        let config = WebSocketConfig::default().max_message_size(None).max_frame_size(None);
        let (socket, _) =
            client_async_with_config(request, stream, Some(config)).await.map_err(Error::of)?;
        Ok(Self::Messages(Box::new(socket), address.protocol == Protocol::Json))
    }

    /// Waits for bytes and appends them. Nothing is lost if it is cancelled.
    pub async fn read(&mut self, input: &mut BytesMut) -> Result<()> {
        match self {
            Self::Bytes(stream) => {
                input.reserve(READ_BYTES);
                let count = stream.read_buf(input).await.map_err(Error::of)?;
                if count == 0 { Err(Error::of(CLOSED)) } else { Ok(()) }
            }
            Self::Messages(socket, _) => loop {
                let message = socket.next().await.ok_or_else(|| Error::of(CLOSED))?;
                match message.map_err(Error::of)? {
                    data @ (Message::Text(_) | Message::Binary(_)) => {
                        input.extend_from_slice(&data.into_data());
                        return Ok(());
                    }
                    Message::Close(Some(frame)) if !frame.reason.is_empty() => {
                        return Err(Error::of(format!("{CLOSED}: {}", frame.reason)));
                    }
                    _ => {}
                }
            },
        }
    }

    /// Tells the broker that the end is meant.
    pub async fn close(&mut self) -> Result<()> {
        match self {
            Self::Bytes(stream) => stream.shutdown().await.map_err(Error::of),
            Self::Messages(socket, _) => socket.close().await.map_err(Error::of),
        }
    }

    /// Leaves `output` empty.
    pub async fn write(&mut self, output: &mut BytesMut) -> Result<()> {
        match self {
            _ if output.is_empty() => Ok(()),
            Self::Bytes(stream) => {
                stream.write_all_buf(output).await.map_err(Error::of)?;
                stream.flush().await.map_err(Error::of)
            }
            Self::Messages(socket, false) => {
                socket.send(Message::Binary(output.split().freeze())).await.map_err(Error::of)
            }
            Self::Messages(socket, true) => {
                for line in str::from_utf8(&output.split()).map_err(Error::of)?.lines() {
                    socket.feed(Message::text(line)).await.map_err(Error::of)?;
                }
                socket.flush().await.map_err(Error::of)
            }
        }
    }
}
