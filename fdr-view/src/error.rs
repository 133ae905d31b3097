//! Why a request gets no answer.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] fdr_reader::Error),
    #[error("the request lacks a valid `{0}`; the link may be of another log")]
    Parameter(&'static str),
    #[error("{0}")]
    Absent(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn status(&self) -> u16 {
        match self {
            Error::Log(_) => 500,
            Error::Parameter(_) => 400,
            Error::Absent(_) => 404,
        }
    }
}
