//! Tests written as terminal sessions. docs/testing.md has the format.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tessera_protocol::{Frame, split_words};

use super::client::{Client, request};
use super::notation::{Pattern, UNORDERED, UNORDERED_PAIRS, show};
use super::server::{Program, Server};
use super::{eventually, selected};

/// The environment variable that selects transcripts.
pub(crate) const SELECTION: &str = "TESSERA_TRANSCRIPT";

type Words = Vec<Vec<u8>>;

pub(crate) struct Transcript {
    path: PathBuf,
    lines: Vec<String>,
    pub(crate) tessera_only: bool,
    flags: Vec<String>,
    steps: Vec<Step>,
}

struct Step {
    /// An index into the transcript's lines.
    line: usize,
    connection: String,
    action: Action,
    /// The line after, if it is a reply.
    expected: Option<String>,
}

enum Action {
    Call(Words),
    Send(Words),
    SendBytes(Vec<u8>),
    Poll(Words),
    Read,
    Close,
    Sleep(Duration),
    AwaitBlocked(u64),
}

impl Action {
    fn has_reply(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Poll(_) | Self::Read)
    }
}

impl Transcript {
    /// The selected transcripts, in order of name.
    pub(crate) fn selected() -> Vec<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/transcripts");
        let mut paths: Vec<_> = (fs::read_dir(folder).unwrap())
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "txt"))
            .filter(|path| selected(SELECTION, &path.file_stem().unwrap().to_string_lossy()))
            .collect();
        assert!(!paths.is_empty(), "{SELECTION} selects no transcript");
        paths.sort();
        paths.into_iter().map(Self::load).collect()
    }

    fn load(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let mut transcript = Self {
            path,
            lines: text.lines().map(String::from).collect(),
            tessera_only: false,
            flags: Vec::new(),
            steps: Vec::new(),
        };
        for (index, line) in text.lines().enumerate() {
            if let Err(problem) = transcript.parse_line(index, line.trim()) {
                panic!("{}\n{problem}", transcript.quote(index));
            }
        }
        transcript
    }

    fn parse_line(&mut self, line: usize, text: &str) -> Result<(), String> {
        if text.is_empty() || text.starts_with('#') {
            return Ok(());
        }
        let (head, rest) = text.split_once(' ').unwrap_or((text, ""));
        let prompt = head
            .trim_start_matches(|letter: char| letter.is_alphanumeric() || "-_".contains(letter));
        let mut connection = &head[..head.len() - prompt.len()];
        let words = || split_words(rest.as_bytes()).map_err(|_| "unbalanced quotes");
        let number = || rest.parse().map_err(|_| "expected a number");
        let action = match prompt {
            ">" => Action::Call(words()?),
            ">&" => Action::Send(words()?),
            ">!" => Action::SendBytes(words()?.concat()),
            ">?" => Action::Poll(words()?),
            "<" if rest.is_empty() => Action::Read,
            "<" => return Err("the reply belongs on the next line".into()),
            "@sleep" => Action::Sleep(Duration::from_millis(number()?)),
            "@blocked" => Action::AwaitBlocked(number()?),
            "@close" => {
                connection = rest;
                Action::Close
            }
            "@server" => {
                let flags = words()?.into_iter();
                (self.flags).extend(flags.map(|flag| String::from_utf8_lossy(&flag).into_owned()));
                return Ok(());
            }
            "@tessera-only" => {
                self.tessera_only = true;
                return Ok(());
            }
            _ => return self.add_reply(line, text),
        };
        self.steps.push(Step {
            line,
            connection: connection.into(),
            action,
            expected: None,
        });
        Ok(())
    }

    fn add_reply(&mut self, line: usize, text: &str) -> Result<(), String> {
        Pattern::parse(text)?;
        let step = (self.steps.last_mut())
            .filter(|step| {
                step.line + 1 == line && step.action.has_reply() && !text.starts_with('@')
            })
            .ok_or("this is neither a step nor the reply to one on the line before")?;
        step.expected = Some(text.into());
        Ok(())
    }

    fn quote(&self, line: usize) -> String {
        format!("{}:{}: {}", self.path.display(), line + 1, self.lines[line])
    }

    fn start(&self, program: Program) -> Session {
        let flags: Vec<_> = self.flags.iter().map(String::as_str).collect();
        Session {
            clients: HashMap::new(),
            variables: HashMap::new(),
            server: Server::start(program, &flags),
        }
    }

    /// Plays the transcript on a fresh server, up to the first wrong reply.
    fn check(&self, program: Program) -> Result<(), String> {
        let mut session = self.start(program);
        for step in &self.steps {
            let actual = match session.play(step) {
                Ok(None) => continue,
                Ok(Some(reply)) => reply,
                Err(problem) => format!("nothing ({problem})"),
            };
            let expected = step.expected.as_deref().unwrap_or("(not recorded)");
            let (place, log) = (self.quote(step.line), session.server.log());
            return Err(format!(
                "{place}\nexpected: {expected}\n  actual: {actual}\n--- log of {program:?}\n{log}"
            ));
        }
        Ok(())
    }

    /// Writes real Redis's replies into the file, where the expected ones are missing or wrong.
    pub(crate) fn record(&self) {
        let mut session = self.start(Program::Redis);
        let mut lines = self.lines.clone();
        for step in &self.steps {
            let place = self.quote(step.line);
            let outcome = session.play(step);
            let Some(reply) = outcome.unwrap_or_else(|problem| panic!("{place}\n{problem}")) else {
                continue;
            };
            assert!(
                !matches!(step.action, Action::Poll(_)),
                "{place}\nstill gives {reply}"
            );
            let Some(old) = &step.expected else {
                lines[step.line] += &format!("\n{reply}");
                continue;
            };
            let order = [UNORDERED, UNORDERED_PAIRS]
                .into_iter()
                .find(|label| old.starts_with(label));
            lines[step.line + 1] = match order {
                Some(label) if reply.starts_with('[') => format!("{label} {reply}"),
                _ => reply,
            };
            println!("{place}\nwas: {old}\nnow: {}", lines[step.line + 1]);
        }
        fs::write(&self.path, lines.join("\n") + "\n").unwrap();
    }
}

/// Plays each transcript on `program`, and reports all that fail.
pub(crate) fn check_all(transcripts: &[Transcript], program: Program) {
    let failures: Vec<_> = (transcripts.iter())
        .filter_map(|transcript| transcript.check(program).err())
        .collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

struct Session {
    server: Server,
    clients: HashMap<String, Client>,
    /// Replies kept by a `$name` line, for use as arguments.
    variables: HashMap<Vec<u8>, Vec<u8>>,
}

impl Session {
    /// Takes a step. Gives the reply's text if it is not the expected one.
    fn play(&mut self, step: &Step) -> std::io::Result<Option<String>> {
        match &step.action {
            Action::Call(words) => return self.call(step, words),
            Action::Read => return self.read(step),
            Action::Poll(words) => {
                let mut outcome = Ok(None);
                eventually(|| {
                    outcome = self.call(step, words);
                    !matches!(outcome, Ok(Some(_))) || step.expected.is_none()
                });
                return outcome;
            }
            Action::Send(words) => self.send(step, words)?,
            Action::SendBytes(bytes) => self.client(step)?.try_write(bytes)?,
            Action::Close => {
                let client = self.clients.remove(&step.connection);
                client.ok_or_else(|| std::io::Error::other("no such connection"))?;
            }
            Action::Sleep(time) => std::thread::sleep(*time),
            Action::AwaitBlocked(count) => {
                let mut client = Client::connect(self.server.port())?;
                if !eventually(|| client.info("blocked_clients") == *count) {
                    return Ok(Some(format!("{} blocked", client.info("blocked_clients"))));
                }
            }
        }
        Ok(None)
    }

    fn client(&mut self, step: &Step) -> std::io::Result<&mut Client> {
        Ok(match self.clients.entry(step.connection.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Client::connect(self.server.port())?),
        })
    }

    fn call(&mut self, step: &Step, words: &Words) -> std::io::Result<Option<String>> {
        self.send(step, words)?;
        self.read(step)
    }

    fn send(&mut self, step: &Step, words: &Words) -> std::io::Result<()> {
        let arguments: Vec<_> = (words.iter())
            .map(|word| self.variables.get(word).unwrap_or(word))
            .collect();
        let bytes = request(&arguments);
        self.client(step)?.try_write(&bytes)
    }

    fn read(&mut self, step: &Step) -> std::io::Result<Option<String>> {
        let reply = self.client(step)?.try_read()?;
        let as_expected = match step.expected.as_deref() {
            None => false,
            Some(name) if name.starts_with('$') => self.keep(name, reply.as_ref()),
            Some(text) => Pattern::parse(text).is_ok_and(|pattern| pattern.matches(reply.as_ref())),
        };
        Ok((!as_expected).then(|| show(reply.as_ref())))
    }

    /// The first use of a name keeps the reply; later ones expect the same.
    fn keep(&mut self, name: &str, reply: Option<&Frame>) -> bool {
        let value = match reply {
            Some(Frame::Bulk(text)) => text.clone(),
            Some(Frame::Integer(value)) => value.to_string().into_bytes(),
            _ => return false,
        };
        *self.variables.entry(name.into()).or_insert(value.clone()) == value
    }
}
