//! Why a search command failed.

/// The whole text of an error reply. It may echo a client's bytes.
#[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Error(pub Box<[u8]>);

pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(parts.concat().into())
    }
}

impl From<&str> for Error {
    fn from(text: &str) -> Self {
        Self(text.as_bytes().into())
    }
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self(text.into_bytes().into())
    }
}

impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.0.escape_ascii())
    }
}
