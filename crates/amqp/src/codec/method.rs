//! Every method of the protocol, as one table from which its parser and writer are made.

use bytes::BufMut;

use super::field::{Field, LongBytes, ShortBytes};
use super::table::FieldTable;
use super::{MALFORMED, Parsed};

/// A class and a method within it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MethodId(pub u16, pub u16);

impl<'a> Field<'a> for MethodId {
    #[inline]
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (input, both) = u32::parse(input)?;
        Ok((input, Self((both >> 16) as u16, both as u16)))
    }

    #[inline]
    fn write(&self, out: &mut impl BufMut) {
        (u32::from(self.0) << 16 | u32::from(self.1)).write(out);
    }
}

/// A row is the method's ids, its name and its fields. A method's flags, in square brackets, share
/// one byte; a table of arguments may follow them.
macro_rules! methods {
    ($(
        $class:literal $id:literal $name:ident ($($field:ident: $type:ty),*)
        $([$($flag:ident),+] $(+ $arguments:ident)?)?;
    )*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Method<'a> {$(
            $name { $($field: $type,)* $($($flag: bool,)+ $($arguments: FieldTable<'a>,)?)? },
        )*}

        impl<'a> Method<'a> {
            #[inline]
            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$name { .. } => MethodId($class, $id),)*
                }
            }

            #[inline]
            pub(crate) fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
                let (input, id) = MethodId::parse(input)?;
                match id {
                    $(MethodId($class, $id) => {
                        $(let (input, $field) = Field::parse(input)?;)*
                        $(
                            let (input, [$($flag),+]) = parse_flags(input)?;
                            $(let (input, $arguments) = Field::parse(input)?;)?
                        )?
                        Ok((input, Self::$name { $($field,)* $($($flag,)+ $($arguments,)?)? }))
                    })*
                    _ => Err(MALFORMED),
                }
            }

            #[inline(always)]
            pub(crate) fn write(&self, out: &mut impl BufMut) {
                self.id().write(out);
                match self {$(
                    Self::$name { $($field,)* $($($flag,)+ $($arguments,)?)? } => {
                        $($field.write(out);)*
                        $(
                            write_flags([$(*$flag),+], out);
                            $($arguments.write(out);)?
                        )?
                    }
                )*}
            }
        }
    };
}

methods! {
    10 10 ConnectionStart(major: u8, minor: u8, properties: FieldTable<'a>,
                          mechanisms: LongBytes<'a>, locales: LongBytes<'a>);
    10 11 ConnectionStartOk(properties: FieldTable<'a>, mechanism: &'a str,
                            response: LongBytes<'a>, locale: &'a str);
    10 20 ConnectionSecure(challenge: LongBytes<'a>);
    10 21 ConnectionSecureOk(response: LongBytes<'a>);
    10 30 ConnectionTune(channel_max: u16, frame_max: u32, heartbeat: u16);
    10 31 ConnectionTuneOk(channel_max: u16, frame_max: u32, heartbeat: u16);
    10 40 ConnectionOpen(vhost: &'a str, reserved: &'a str) [insist];
    10 41 ConnectionOpenOk(reserved: &'a str);
    10 50 ConnectionClose(code: u16, text: &'a str, cause: MethodId);
    10 51 ConnectionCloseOk();
    10 60 ConnectionBlocked(reason: &'a str);
    10 61 ConnectionUnblocked();
    10 70 ConnectionUpdateSecret(secret: LongBytes<'a>, reason: &'a str);
    10 71 ConnectionUpdateSecretOk();

    20 10 ChannelOpen(reserved: &'a str);
    20 11 ChannelOpenOk(reserved: LongBytes<'a>);
    20 20 ChannelFlow() [active];
    20 21 ChannelFlowOk() [active];
    20 40 ChannelClose(code: u16, text: &'a str, cause: MethodId);
    20 41 ChannelCloseOk();

    30 10 AccessRequest(realm: &'a str) [exclusive, passive, active, write, read];
    30 11 AccessRequestOk(ticket: u16);

    40 10 ExchangeDeclare(ticket: u16, exchange: &'a str, kind: &'a str)
                         [passive, durable, auto_delete, internal, no_wait] + arguments;
    40 11 ExchangeDeclareOk();
    40 20 ExchangeDelete(ticket: u16, exchange: &'a str) [if_unused, no_wait];
    40 21 ExchangeDeleteOk();
    40 30 ExchangeBind(ticket: u16, destination: &'a str, source: &'a str, key: &'a str)
                      [no_wait] + arguments;
    40 31 ExchangeBindOk();
    40 40 ExchangeUnbind(ticket: u16, destination: &'a str, source: &'a str, key: &'a str)
                        [no_wait] + arguments;
    40 51 ExchangeUnbindOk();

    50 10 QueueDeclare(ticket: u16, queue: &'a str)
                      [passive, durable, exclusive, auto_delete, no_wait] + arguments;
    50 11 QueueDeclareOk(queue: &'a str, messages: u32, consumers: u32);
    50 20 QueueBind(ticket: u16, queue: &'a str, exchange: &'a str, key: &'a str)
                   [no_wait] + arguments;
    50 21 QueueBindOk();
    50 30 QueuePurge(ticket: u16, queue: &'a str) [no_wait];
    50 31 QueuePurgeOk(messages: u32);
    50 40 QueueDelete(ticket: u16, queue: &'a str) [if_unused, if_empty, no_wait];
    50 41 QueueDeleteOk(messages: u32);
    50 50 QueueUnbind(ticket: u16, queue: &'a str, exchange: &'a str, key: &'a str,
                      arguments: FieldTable<'a>);
    50 51 QueueUnbindOk();

    60 10 BasicQos(prefetch_size: u32, prefetch_count: u16) [global];
    60 11 BasicQosOk();
    60 20 BasicConsume(ticket: u16, queue: &'a str, consumer: &'a str)
                      [no_local, no_ack, exclusive, no_wait] + arguments;
    60 21 BasicConsumeOk(consumer: &'a str);
    60 30 BasicCancel(consumer: &'a str) [no_wait];
    60 31 BasicCancelOk(consumer: &'a str);
    60 40 BasicPublish(ticket: u16, exchange: &'a str, key: &'a str) [mandatory, immediate];
    60 50 BasicReturn(code: u16, text: &'a str, exchange: &'a str, key: &'a str);
    60 60 BasicDeliver(consumer: &'a str, tag: u64, redelivered: Flag, exchange: &'a str,
                       key: ShortBytes<'a>);
    60 70 BasicGet(ticket: u16, queue: &'a str) [no_ack];
    60 71 BasicGetOk(tag: u64, redelivered: Flag, exchange: &'a str, key: &'a str, messages: u32);
    60 72 BasicGetEmpty(reserved: &'a str);
    60 80 BasicAck(tag: u64) [multiple];
    60 90 BasicReject(tag: u64) [requeue];
    60 100 BasicRecoverAsync() [requeue];
    60 110 BasicRecover() [requeue];
    60 111 BasicRecoverOk();
    60 120 BasicNack(tag: u64) [multiple, requeue];

    85 10 ConfirmSelect() [no_wait];
    85 11 ConfirmSelectOk();

    90 10 TxSelect();
    90 11 TxSelectOk();
    90 20 TxCommit();
    90 21 TxCommitOk();
    90 30 TxRollback();
    90 31 TxRollbackOk();
}

/// A flag that stands alone among other fields.
type Flag = bool;

impl<'a> Field<'a> for Flag {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        parse_flags(input).map(|(input, [flag])| (input, flag))
    }

    #[inline]
    fn write(&self, out: &mut impl BufMut) {
        write_flags([*self], out);
    }
}

#[inline]
fn parse_flags<const N: usize>(input: &[u8]) -> Parsed<'_, [bool; N]> {
    let (input, bits) = u8::parse(input)?;
    Ok((input, std::array::from_fn(|index| bits >> index & 1 == 1)))
}

#[inline]
fn write_flags<const N: usize>(flags: [bool; N], out: &mut impl BufMut) {
    flags.into_iter().rev().fold(0, |bits, flag| bits << 1 | u8::from(flag)).write(out);
}
