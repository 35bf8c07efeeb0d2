//! Runs an append-only file's commands against shards that no client sees.

use tessera_protocol::Reply;
use tessera_shard::{
    Args, Caller, CommandError, CommandResult, Context, Db, EventClass, Expiring, Reach, Settings,
    parse_libraries, shard_of_slot,
};

use super::error::quoted;
use super::{Dataset, LoadError, Options};
use crate::command::replay::{Refusal, Statement, interpret, is_recorded_failure};
use crate::command::{Entry, Form, Naming};
use crate::script::{self, Functions, RestorePolicy, ScriptContext, Scripts};

const MISPLACED: CommandError = CommandError::Message("it has no place in an append-only file");

/// A command that is about to run.
struct Planned {
    meaning: Result<(&'static Entry, Statement), Refusal>,
    /// The shard of its only key.
    home: Option<usize>,
}

pub(super) struct Replay<'a> {
    scripts: &'a Scripts,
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
    pub(super) fn new(scripts: &'a Scripts, mut dataset: Dataset, options: Options<'a>) -> Self {
        let quiet = Settings {
            notify_keyspace_events: EventClass::empty(),
            maxmemory: 0,
            ..options.settings.clone()
        };
        (dataset.shards.iter_mut()).for_each(|shard| shard.configure(&quiet));
        let mut context = Context::default();
        (context.now, context.expiring) = (options.now, Expiring::Never);
        Self {
            scripts,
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
        for (_, words) in commands.clone() {
            let last = plan
                .last()
                .and_then(|last| Some(last.meaning.as_ref().ok()?.0));
            plan.push(self.prepare(words, last, &mut keys));
        }
        keys.sort_by_key(|(shard, _)| *shard);
        for group in keys.chunk_by(|(one, _), (other, _)| one == other) {
            let names: Vec<_> = group.iter().map(|(_, key)| *key).collect();
            for keys in [&names[..], &[], &[]] {
                self.dataset.shards[group[0].0].prefetch(self.caller.database, keys);
            }
        }
        for ((offset, words), planned) in commands.zip(plan.drain(..)) {
            let outcome = planned.meaning.and_then(|(entry, statement)| {
                (self.run(entry, statement, planned.home, words))
                    .map_err(|error| Refusal::Failed(entry, error))
            });
            outcome.map_err(|refusal| failure(offset, words, refusal))?;
        }
        self.plan = plan;
        self.context.garbage.clear();
        self.context.partner_notes.clear();
        Ok(())
    }

    #[inline]
    fn prepare<'w>(
        &self,
        words: Args<'w>,
        last: Option<&'static Entry>,
        keys: &mut Vec<(usize, &'w [u8])>,
    ) -> Planned {
        let (meaning, shards) = (interpret(words, last, self.settings), &self.dataset.shards);
        let home = meaning.as_ref().ok().and_then(|(entry, _)| {
            let run = entry.key_run.filter(|run| run.is_single)?;
            let key = words.get(entry.command.words + run.first)?;
            matches!(entry.command.reach, Reach::Keys).then(|| {
                let shard = shard_of_slot(tessera_protocol::slot(key), shards.len());
                keys.push((shard, key));
                shard
            })
        });
        Planned { meaning, home }
    }

    #[inline]
    fn run(
        &mut self,
        entry: &'static Entry,
        statement: Statement,
        home: Option<usize>,
        mut args: Args,
    ) -> CommandResult {
        let command = &entry.command;
        args.nth(command.words - 1);
        self.reply.bytes.clear();

        let shards = match home {
            Some(shard) => &mut self.dataset.shards[shard..=shard],
            None => &mut self.dataset.shards[..],
        };
        match statement {
            Statement::Data(handler) => {
                let mut db = Db::new(shards, &mut self.context);
                db.call(command, handler, self.caller, args, &mut self.reply);
            }
            Statement::Script(form) if form.naming != Naming::Function => {
                self.run_script(entry, form, args)?
            }
            Statement::ChangeScripts => self.change_scripts(command.name, args)?,
            Statement::Select(database) => self.caller.database = database,
            Statement::Nothing => {}
            // The reader takes MULTI and EXEC out.
            _ => return Err(MISPLACED),
        }
        match self.reply.bytes.strip_prefix(b"-") {
            Some(error) if is_recorded_failure(command.name, error) => Ok(()),
            Some(error) => Err(CommandError::Composed(error.trim_ascii_end().into())),
            None => Ok(()),
        }
    }

    #[cold]
    fn run_script(&mut self, entry: &'static Entry, form: Form, args: Args) -> CommandResult {
        let context = ScriptContext {
            scripts: self.scripts,
            micros: self.context.now * 1000,
            db: &mut Db::new(&mut self.dataset.shards, &mut self.context),
            entry,
            user: None,
            caller: self.caller,
            is_out_of_memory: false,
            conditions: Default::default(),
            tally: &mut Default::default(),
            meter: self.scripts.uncounted_meter(),
            lines: None,
            take_turn: &|| {},
        };
        script::run(context, form, None, args, &mut self.reply)
    }

    /// The functions are the file's own until all of it has been read.
    fn change_scripts(&mut self, name: &str, mut args: Args) -> CommandResult {
        match name {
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
            "script|load" => _ = self.scripts.cache.load(args.arg()?)?,
            "script|flush" => {}
            _ => return Err(MISPLACED),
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

#[cold]
fn failure(offset: u64, words: Args, refusal: Refusal) -> LoadError {
    let start: Vec<_> = words.take(2).map(quoted).collect();
    let start = start.join(" ");
    let (entry, error) = match refusal {
        Refusal::Unknown => {
            return LoadError::at(offset, format!("the command {start} is not supported"));
        }
        Refusal::Misplaced(entry) => (entry, MISPLACED),
        Refusal::Failed(entry, error) => (entry, error),
    };
    let error = quoted(&error.text(entry.command.name));
    LoadError::at(offset, format!("the command {start} failed with {error}"))
}
