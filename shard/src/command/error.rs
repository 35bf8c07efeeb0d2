//! Why a command failed.

use tessera_protocol::Reply;

use crate::{Rules, families};

/// A command's error reply. A handler that returns one has changed nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommandError {
    Syntax,
    WrongType,
    WrongArity,
    NotAnInteger,
    NotAFloat,
    NoSuchKey,
    InvalidExpireTime,
    OutOfMemory,
    /// Begins with the error's code, such as `ERR`.
    Message(&'static str),
    /// Begins with the error's code, and may echo the client's bytes.
    Composed(Box<[u8]>),
}

impl CommandError {
    /// An error that echoes the client's `text`, which ends at a zero byte, as it does in Redis.
    pub fn echoing(before: &str, text: &[u8], after: &str) -> Self {
        let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
        let mut message = [before.as_bytes(), text, after.as_bytes()].concat();
        // Redis also drops the line breaks that would end the message.
        while message.pop_if(|byte| b"\r\n".contains(byte)).is_some() {}
        Self::Composed(message.into())
    }

    /// The error's text when the named command fails with it.
    pub fn text(&self, command: &str) -> Vec<u8> {
        match self {
            Self::Syntax => "ERR syntax error".into(),
            Self::WrongType => {
                "WRONGTYPE Operation against a key holding the wrong kind of value".into()
            }
            // RediSearch names its commands in capitals.
            Self::WrongArity if command.starts_with("ft.") => self.text(&command.to_uppercase()),
            Self::WrongArity => {
                let mut commands = families().flat_map(|(_, commands)| commands);
                let command = match commands.find(|known| known.name == command) {
                    Some(known) if known.rules.contains(Rules::NAMED_IN_CAPITALS) => {
                        &command.to_uppercase()
                    }
                    _ => command,
                };
                format!("ERR wrong number of arguments for '{command}' command").into()
            }
            Self::NotAnInteger => "ERR value is not an integer or out of range".into(),
            Self::NotAFloat => "ERR value is not a valid float".into(),
            Self::NoSuchKey => "ERR no such key".into(),
            Self::InvalidExpireTime => {
                format!("ERR invalid expire time in '{command}' command").into()
            }
            Self::OutOfMemory => "OOM command not allowed when used memory > 'maxmemory'.".into(),
            Self::Message(text) => (*text).into(),
            Self::Composed(text) => text.to_vec(),
        }
    }

    /// Replaces whatever the command has written since `start` with the error.
    #[cold]
    pub fn write(&self, command: &str, reply: &mut Reply, start: usize) {
        reply.bytes.truncate(start);
        reply.error(self.text(command));
    }
}

impl From<String> for CommandError {
    fn from(text: String) -> Self {
        Self::Composed(text.into_bytes().into())
    }
}
