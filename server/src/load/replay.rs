//! Runs an append-only file's commands against shards that no client sees.

use tessera_protocol::Reply;
use tessera_shard::{
    Args, Caller, CommandError, CommandResult, Context, Db, EventClass, Expiring, Reach, Settings,
    parse_libraries, shard_of_slot,
};

use super::error::quoted;
use super::{Dataset, LoadError, Options};
use crate::commands::{Action, Entry, names, registry};
use crate::diagnosis::Meter;
use crate::script::{self, Form, Functions, Naming, RestorePolicy, Surroundings};
use crate::server::Server;

/// A command that is about to run.
struct Planned {
    entry: CommandResult<&'static Entry>,
    /// The shard of its only key.
    home: Option<usize>,
}

pub(super) struct Replay<'a> {
    server: &'a Server,
    settings: &'a Settings,
    dataset: Dataset,
    /// Takes over from `dataset.libraries` at the first FUNCTION command.
    functions: Option<Functions>,
    context: Context,
    caller: Caller,
    plan: Vec<Planned>,
    reply: Reply,
}

impl<'a> Replay<'a> {
    pub(super) fn new(server: &'a Server, mut dataset: Dataset, options: Options<'a>) -> Self {
        let quiet = Settings {
            notify_keyspace_events: EventClass::empty(),
            maxmemory: 0,
            ..options.settings.clone()
        };
        (dataset.shards.iter_mut()).for_each(|shard| shard.configure(&quiet));
        let mut context = Context::default();
        (context.now, context.expiring) = (options.now, Expiring::Never);
        Self {
            server,
            settings: options.settings,
            dataset,
            functions: None,
            context,
            caller: Caller::default(),
            plan: Vec::new(),
            reply: Reply::default(),
        }
    }

    pub(super) fn start_file(&mut self) {
        self.caller.database = 0;
    }

    pub(super) fn finish(mut self) -> Dataset {
        (self.dataset.shards.iter_mut()).for_each(|shard| shard.configure(self.settings));
        if let Some(functions) = self.functions {
            let catalog = functions.catalog.lock();
            let sources = catalog.libraries.values();
            self.dataset.libraries = sources.map(|library| library.source.to_vec()).collect();
        }
        self.dataset
    }

    /// Runs commands, each given with its offset in the file.
    pub(super) fn run_all<'w>(
        &mut self,
        commands: impl Iterator<Item = (u64, Args<'w>)> + Clone,
    ) -> Result<(), LoadError> {
        let mut plan = std::mem::take(&mut self.plan);
        let mut keys = Vec::new();
        plan.extend((commands.clone()).map(|(_, words)| self.prepare(words, &mut keys)));
        keys.sort_by_key(|(shard, _)| *shard);
        for group in keys.chunk_by(|(one, _), (other, _)| one == other) {
            let names: Vec<_> = group.iter().map(|(_, key)| *key).collect();
            for keys in [&names[..], &[], &[]] {
                self.dataset.shards[group[0].0].prefetch(self.caller.database, keys);
            }
        }
        for ((offset, words), planned) in commands.zip(plan.drain(..)) {
            self.run(&planned, words)
                .map_err(|error| failure(offset, words, &planned, &error))?;
        }
        self.plan = plan;
        self.context.garbage.clear();
        Ok(())
    }

    #[inline]
    fn prepare<'w>(&self, words: Args<'w>, keys: &mut Vec<(usize, &'w [u8])>) -> Planned {
        let (entry, shards) = (resolve(words), &self.dataset.shards);
        let home = entry.as_ref().ok().and_then(|entry| {
            let run = entry.key_run.filter(|run| run.is_single)?;
            let key = words.get(entry.command.words + run.first)?;
            matches!(entry.command.reach, Reach::Keys).then(|| {
                let shard = shard_of_slot(tessera_protocol::slot(key), shards.len());
                keys.push((shard, key));
                shard
            })
        });
        Planned { entry, home }
    }

    #[inline]
    fn run(&mut self, planned: &Planned, mut args: Args) -> CommandResult {
        let entry = planned.entry.clone()?;
        let command = &entry.command;
        if !command.accepts(args.len()) {
            return Err(CommandError::WrongArity);
        }
        args.nth(command.words - 1);
        self.reply.bytes.clear();

        let shards = match planned.home {
            Some(shard) => &mut self.dataset.shards[shard..=shard],
            None => &mut self.dataset.shards[..],
        };
        match command.handler {
            Action::Data(handler) => {
                let mut db = Db::new(shards, &mut self.context);
                db.call(command, handler, self.caller, args, &mut self.reply);
            }
            Action::Script(form) if form.naming != Naming::Function => {
                self.run_script(entry, form, args)?
            }
            _ => self.run_server_command(command.name, args)?,
        }
        match self.reply.bytes.strip_prefix(b"-") {
            Some(error) if is_recorded_failure(command.name, error) => Ok(()),
            Some(error) => Err(CommandError::Composed(error.trim_ascii_end().into())),
            None => Ok(()),
        }
    }

    /// Redis before version 7 can record a script instead of its effects.
    #[cold]
    fn run_script(&mut self, entry: &'static Entry, form: Form, args: Args) -> CommandResult {
        let around = Surroundings {
            server: self.server,
            micros: self.context.now * 1000,
            db: &mut Db::new(&mut self.dataset.shards, &mut self.context),
            entry,
            user: None,
            caller: self.caller,
            is_out_of_memory: false,
            conditions: Default::default(),
            tally: &mut Default::default(),
            meter: Meter::uncounted(self.server),
            lines: None,
            take_turn: &mut || {},
        };
        script::run(around, form, None, args, &mut self.reply)
    }

    fn run_server_command(&mut self, name: &str, mut args: Args) -> CommandResult {
        match name {
            "select" => {
                let number = args.integer()?.try_into();
                let number = number.map_err(|_| CommandError::NotAnInteger)?;
                self.caller.database = super::database(number, self.settings)?;
            }
            "function|load" => {
                let source = args.next_back().unwrap_or_default();
                let may_replace = args.keyword("REPLACE");
                args.finish()?;
                self.functions()?.load(source, may_replace)?;
            }
            "function|delete" => self.functions()?.delete(args.arg()?)?,
            "function|flush" => self.functions = Some(Functions::default()),
            "function|restore" => {
                let db = Db::new(&mut self.dataset.shards, &mut self.context);
                let sources = parse_libraries(&db, args.arg()?)?;
                let policy = RestorePolicy::read(&mut args);
                args.finish()?;
                self.functions()?.restore(&sources, policy)?;
            }
            "script|load" => _ = self.server.scripts.cache.load(args.arg()?)?,
            // These leave the data as it is.
            "ping" | "publish" | "spublish" | "script|flush" => {}
            _ => {
                return Err(CommandError::Message(
                    "it has no place in an append-only file",
                ));
            }
        }
        Ok(())
    }

    fn functions(&mut self) -> CommandResult<&Functions> {
        if self.functions.is_none() {
            let functions = self.functions.insert(Functions::default());
            functions.restore(&self.dataset.libraries, RestorePolicy::Append)?;
        }
        Ok(self.functions.get_or_insert_default())
    }
}

/// Whether a command is recorded although it has failed with this error.
pub(crate) fn is_recorded_failure(command: &str, error: &[u8]) -> bool {
    // RedisBloom records an item that it refuses. PFADD adds the elements before a corrupt register.
    error == b"ERR non scaling filter is full\r\n"
        || command == "pfadd" && error.starts_with(b"INVALIDOBJ")
}

/// Tessera records a command's original name, and Redis the one from `rename-command`.
#[inline]
pub(crate) fn resolve(words: Args) -> CommandResult<&'static Entry> {
    registry().resolve(words).or_else(|_| names::resolve(words))
}

#[cold]
fn failure(offset: u64, words: Args, planned: &Planned, error: &CommandError) -> LoadError {
    let start: Vec<_> = words.take(2).map(quoted).collect();
    let start = start.join(" ");
    let Ok(entry) = planned.entry else {
        return LoadError::at(offset, format!("the command {start} is not supported"));
    };
    let error = quoted(&error.text(entry.command.name));
    LoadError::at(offset, format!("the command {start} failed with {error}"))
}
