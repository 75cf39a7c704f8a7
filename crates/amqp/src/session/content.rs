//! Puts a published message together from its method, header and body frames.

use std::mem;

use warren_core::{Command, Limits, Name, Publish, Subject};

use super::channel::{Channel, Mode};
use super::reply::{Reply, Token};
use super::{Handled, Output};
use crate::codec::method::MethodId;
use crate::exception::{FRAME_ERROR, UNEXPECTED_FRAME};
use crate::publication::Header;

const BASIC_PUBLISH: MethodId = MethodId(60, 40);
/// How many times its size a body that is arriving may grow by in one step, each of which copies it.
const BODY_GROWTH: usize = 7;

/// As much of a message as has arrived. Each part stays in its place until the last is there.
#[derive(Default)]
pub(super) struct Content {
    is_awaited: bool,
    /// It stays, since the next message mostly has the same.
    address: Address,
    header: Option<Header>,
    header_bytes: usize,
    body_bytes: usize,
    body: Vec<u8>,
}

#[derive(Default)]
struct Address {
    exchange: Name,
    key: Name,
    mandatory: bool,
}

impl Content {
    #[inline]
    pub(super) fn announce(&mut self, exchange: &str, key: &str, mandatory: bool) {
        let address = &mut self.address;
        for (name, text) in [(&mut address.exchange, exchange), (&mut address.key, key)] {
            if name != text {
                *name = text.into();
            }
        }
        (address.mandatory, self.is_awaited) = (mandatory, true);
    }

    #[inline]
    pub(super) fn is_awaited(&self) -> bool {
        self.is_awaited
    }
}

impl Channel {
    /// Of the message that is on its way, if one is, with its body as declared.
    pub(super) fn arriving_bytes(&self) -> usize {
        if self.content.header.is_some() {
            self.content.header_bytes + self.content.body_bytes
        } else {
            0
        }
    }

    #[inline]
    pub(super) fn handle_header(
        &mut self,
        body_bytes: u64,
        properties: &[u8],
        limits: &Limits,
        out: &mut Output,
    ) -> Handled {
        if !self.content.is_awaited() || self.content.header.is_some() {
            return self.refuse_content("content header");
        }
        let read = self.read_header(body_bytes, properties, limits);
        read.map_err(|exception| exception.caused_by(BASIC_PUBLISH))?;
        if body_bytes == 0 {
            self.publish(Box::default(), out);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn handle_body(&mut self, bytes: &[u8], out: &mut Output) -> Handled {
        let Content { header: Some(_), body_bytes, body, .. } = &mut self.content else {
            // Some clients follow the header of an empty body with an empty frame.
            let is_harmless = bytes.is_empty() && !self.content.is_awaited();
            return if is_harmless { Ok(()) } else { self.refuse_content("content body") };
        };
        let missing = *body_bytes - body.len();
        if bytes.len() > missing {
            return Err(FRAME_ERROR.because("the body is longer than its header said"));
        }
        if body.is_empty() {
            *body = bytes.to_vec();
        } else {
            if bytes.len() > body.capacity() - body.len() {
                // Memory follows the bytes that arrive, not the size that was declared.
                body.reserve_exact(bytes.len().max(BODY_GROWTH * body.len()).min(missing));
            }
            body.extend_from_slice(bytes);
        }
        if bytes.len() == missing {
            let body = mem::take(body).into();
            self.publish(body, out);
        }
        Ok(())
    }

    #[cold]
    fn refuse_content(&self, what: &str) -> Handled {
        if self.is_listening() {
            return Err(UNEXPECTED_FRAME.because(format!("{what} out of place")));
        }
        Ok(())
    }

    #[inline]
    fn read_header(&mut self, body_bytes: u64, bytes: &[u8], limits: &Limits) -> Handled {
        limits.check_message_size(body_bytes)?;
        limits.check_properties_size(bytes.len())?;
        let reply_queue = self.direct_reply.as_ref().map(|it| &it.queue);
        self.content.header = Some(Header::read(bytes, reply_queue, Some(limits))?);
        (self.content.header_bytes, self.content.body_bytes) = (bytes.len(), body_bytes as usize);
        Ok(())
    }

    #[inline]
    fn publish(&mut self, body: Box<[u8]>, out: &mut Output) {
        let Some(header) = self.content.header.take() else { return };
        self.content.is_awaited = false;
        let Address { exchange, key, mandatory } = &self.content.address;
        let publish = Publish {
            mandatory: *mandatory,
            transaction: self.transaction(),
            ..header.publish((exchange.clone(), Subject::dotted(key.clone())), body, out.now())
        };
        let confirm = match &mut self.mode {
            Mode::Confirming { published } => {
                *published += 1;
                Some(*published)
            }
            Mode::Plain | Mode::Transactional => None,
        };
        let token = Token { cause: BASIC_PUBLISH, reply: Reply::Published { confirm } };
        out.request(self.lane, Command::Publish(publish), token, confirm.is_none());
    }
}
