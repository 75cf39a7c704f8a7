//! Errors as the protocol reports them: a reply code and a text, in RabbitMQ's shape.

use std::fmt::Display;

use warren_core::{Error, ErrorKind};

use crate::codec::frame::FrameError;
use crate::codec::method::MethodId;
use crate::codec::table::DEPTH_MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ReplyCode(pub(crate) u16, pub(crate) &'static str);

pub(crate) const NO_ROUTE: ReplyCode = ReplyCode(312, "NO_ROUTE");
pub(crate) const CONNECTION_FORCED: ReplyCode = ReplyCode(320, "CONNECTION_FORCED");
pub(crate) const ACCESS_REFUSED: ReplyCode = ReplyCode(403, "ACCESS_REFUSED");
pub(crate) const NOT_FOUND: ReplyCode = ReplyCode(404, "NOT_FOUND");
pub(crate) const RESOURCE_LOCKED: ReplyCode = ReplyCode(405, "RESOURCE_LOCKED");
pub(crate) const PRECONDITION_FAILED: ReplyCode = ReplyCode(406, "PRECONDITION_FAILED");
pub(crate) const FRAME_ERROR: ReplyCode = ReplyCode(501, "FRAME_ERROR");
pub(crate) const SYNTAX_ERROR: ReplyCode = ReplyCode(502, "SYNTAX_ERROR");
pub(crate) const COMMAND_INVALID: ReplyCode = ReplyCode(503, "COMMAND_INVALID");
pub(crate) const CHANNEL_ERROR: ReplyCode = ReplyCode(504, "CHANNEL_ERROR");
pub(crate) const UNEXPECTED_FRAME: ReplyCode = ReplyCode(505, "UNEXPECTED_FRAME");
pub(crate) const RESOURCE_ERROR: ReplyCode = ReplyCode(506, "RESOURCE_ERROR");
pub(crate) const NOT_ALLOWED: ReplyCode = ReplyCode(530, "NOT_ALLOWED");
pub(crate) const NOT_IMPLEMENTED: ReplyCode = ReplyCode(540, "NOT_IMPLEMENTED");
pub(crate) const INTERNAL_ERROR: ReplyCode = ReplyCode(541, "INTERNAL_ERROR");

impl ReplyCode {
    #[cold]
    pub(crate) fn because(self, detail: impl Display) -> Box<Exception> {
        let text = format!("{} - {detail}", self.1);
        Box::new(Exception { code: self.0, text, cause: MethodId::default() })
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Exception {
    pub(crate) code: u16,
    pub(crate) text: String,
    pub(crate) cause: MethodId,
}

impl Exception {
    pub(crate) fn caused_by(mut self: Box<Self>, cause: MethodId) -> Box<Self> {
        self.cause = cause;
        self
    }

    /// Whether it ends only the channel on which it happened.
    pub(crate) fn is_soft(&self) -> bool {
        (400..500).contains(&self.code)
    }
}

impl From<Error> for Box<Exception> {
    fn from(error: Error) -> Self {
        let code = match (&error, error.kind()) {
            (Error::LimitReached { what: "queue", .. }, _) => PRECONDITION_FAILED,
            (
                Error::NoSuchVhost(_)
                | Error::VhostRefused { .. }
                | Error::LimitReached { .. }
                | Error::ConsumerExists(_),
                _,
            ) => NOT_ALLOWED,
            (_, ErrorKind::Unauthenticated | ErrorKind::Forbidden) => ACCESS_REFUSED,
            (_, ErrorKind::NotFound) => NOT_FOUND,
            (_, ErrorKind::Locked) => RESOURCE_LOCKED,
            (_, ErrorKind::Conflict | ErrorKind::Invalid | ErrorKind::TooLarge) => {
                PRECONDITION_FAILED
            }
            (_, ErrorKind::Unsupported) => NOT_IMPLEMENTED,
            (_, ErrorKind::Internal) => INTERNAL_ERROR,
        };
        code.because(error)
    }
}

pub(crate) fn bad_frame(error: FrameError, payload_bytes_max: usize) -> Box<Exception> {
    match error {
        FrameError::UnknownType(kind) => FRAME_ERROR.because(format!("unknown frame type {kind}")),
        FrameError::TooLarge(size) => FRAME_ERROR.because(format!(
            "frame of {size} bytes is larger than the limit of {payload_bytes_max}"
        )),
        FrameError::BadEnd(byte) => FRAME_ERROR.because(format!("frame ends with {byte:#04x}")),
        FrameError::BadMethod(id @ MethodId(class, method)) => {
            undecodable(format_args!("method {class}.{method}")).caused_by(id)
        }
        FrameError::BadHeader => undecodable("the content header"),
    }
}

fn undecodable(what: impl Display) -> Box<Exception> {
    FRAME_ERROR.because(format!("cannot decode {what}: malformed, or nested over {DEPTH_MAX} deep"))
}
