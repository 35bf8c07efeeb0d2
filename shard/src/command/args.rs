//! A cursor over a command's arguments.

use tessera_protocol::{Span, parse_double, parse_integer};

use super::CommandError;

/// The arguments after a command's name, and after its subcommand's. As an iterator it yields those
/// that have not been read yet.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], spans: &'a [Span]) -> Self {
        Self { bytes, spans }
    }

    /// For a call off the usual path, so that the arguments stay in registers. From memory they would
    /// be copied with wide loads of narrow stores, which stall.
    #[inline(always)]
    pub(crate) fn parts(self) -> (&'a [u8], &'a [Span]) {
        (self.bytes, self.spans)
    }

    /// The bytes of the request from the first argument to the last.
    #[inline]
    pub fn size(&self) -> usize {
        let ends = self.spans.first().zip(self.spans.last());
        ends.map_or(0, |(first, last)| {
            last.range().end.saturating_sub(first.range().start)
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// An unread argument, counting from 0.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        Some(self.spans.get(index)?.of(self.bytes))
    }

    /// The next argument. Its absence is a syntax error.
    #[inline]
    pub fn arg(&mut self) -> Result<&'a [u8], CommandError> {
        self.next().ok_or(CommandError::Syntax)
    }

    #[inline]
    pub fn key(&mut self) -> Result<&'a [u8], CommandError> {
        self.arg()
    }

    #[inline]
    pub fn integer(&mut self) -> Result<i64, CommandError> {
        parse_integer(self.arg()?).ok_or(CommandError::NotAnInteger)
    }

    /// An integer of at least `min`. Anything else gets the error `message`.
    pub fn at_least(&mut self, min: usize, message: &'static str) -> Result<usize, CommandError> {
        let value = parse_integer(self.arg()?).and_then(|value| usize::try_from(value).ok());
        (value.filter(|value| *value >= min)).ok_or(CommandError::Message(message))
    }

    #[inline]
    pub fn double(&mut self) -> Result<f64, CommandError> {
        parse_double(self.arg()?).ok_or(CommandError::NotAFloat)
    }

    /// Reads the next argument if it is this word, in any letter case.
    #[inline]
    pub fn keyword(&mut self, word: &str) -> bool {
        let found = self
            .get(0)
            .is_some_and(|next| next.eq_ignore_ascii_case(word.as_bytes()));
        if found {
            self.next();
        }
        found
    }

    /// Reads the next argument if it is one of the words, and returns that word's meaning.
    pub fn choice<T: Copy>(&mut self, words: &[(&str, T)]) -> Option<T> {
        (words.iter().find(|(word, _)| self.keyword(word))).map(|(_, meaning)| *meaning)
    }

    /// Reads the next `count` arguments, if there are that many.
    pub fn split_off(&mut self, count: usize) -> Option<Self> {
        let (front, rest) = self.spans.split_at_checked(count)?;
        self.spans = rest;
        Some(Self::new(self.bytes, front))
    }

    /// The unread arguments two by two, if their number is even.
    pub fn pairs(self) -> Option<impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone> {
        let (pairs, rest) = self.spans.as_chunks();
        let read = move |[first, second]: &[Span; 2]| (first.of(self.bytes), second.of(self.bytes));
        rest.is_empty().then(|| pairs.iter().map(read))
    }

    /// An unread argument is a syntax error.
    #[inline]
    pub fn finish(self) -> Result<(), CommandError> {
        self.is_empty().then_some(()).ok_or(CommandError::Syntax)
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        Some(self.spans.split_off_first()?.of(self.bytes))
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<&'a [u8]> {
        self.spans = self.spans.get(skipped..).unwrap_or_default();
        self.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.spans.len(), Some(self.spans.len()))
    }
}

impl DoubleEndedIterator for Args<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        Some(self.spans.split_off_last()?.of(self.bytes))
    }
}

impl ExactSizeIterator for Args<'_> {}

/// Arguments that outlive their request.
#[derive(Clone, Default)]
pub struct OwnedArgs {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl OwnedArgs {
    pub fn parts(&self) -> (&[u8], &[Span]) {
        (&self.bytes, &self.spans)
    }

    pub fn args(&self) -> Args<'_> {
        Args::new(&self.bytes, &self.spans)
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for OwnedArgs {
    fn from_iter<I: IntoIterator<Item = T>>(args: I) -> Self {
        let mut bytes = Vec::new();
        let spans = (args
            .into_iter()
            .map(|arg| Span::append(&mut bytes, arg.as_ref())))
        .collect();
        Self { bytes, spans }
    }
}
