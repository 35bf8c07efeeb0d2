//! Follows values through all the code that one call can reach.
//!
//! A variable that is never assigned to keeps what is known of its first value, wherever it is in
//! scope. So the order in which statements run does not matter, and each is read once for each frame.
//!
//! A value is *released* when it goes where it is not followed: into a table, an operator, a variable
//! that is assigned to, an unknown function or a function's result. Anything may then be done with it,
//! so a released closure is taken to be called with unknown arguments.

use foldhash::{HashMap, HashSet};
use tessera_shard::Reach;

use super::library::Constants;
use super::syntax::{
    Chunk, Expression, FunctionId, MAIN, Statement, Suffix, TableKey, Term, VariableId,
};
use super::value::{Closure, Frame, Value, has_declared_keys, value_at};
use super::{Flaw, Reason, Verdict};
use crate::command::names;
use crate::script::libraries::JsonSettings;

/// An error is a flaw that no check of slots makes up for.
type Proof<T = ()> = Result<T, Flaw>;

/// A closure, and the values of its parameters.
type Activation<'a> = (Closure, Vec<Value<'a>>);

pub(super) struct Flow<'c, 'a> {
    chunk: &'c Chunk<'a>,
    /// Present for a library, whose main chunk has run before any call.
    constants: Option<&'c Constants<'a>>,
    steps_left: &'c mut usize,
    /// The closure that each frame runs. The last is being read.
    frames: Vec<Closure>,
    values: HashMap<(Frame, VariableId), Value<'a>>,
    seen: HashSet<Activation<'a>>,
    unread: Vec<Activation<'a>>,
    line: u32,
    /// The first command whose keys may not be declared.
    stray_command: Option<Flaw>,
    /// The first line that releases the table of keys, which matters only if a command has keys.
    keys_released_at: Option<u32>,
    uses_keys: bool,
    uses_partners: bool,
}

impl<'c, 'a> Flow<'c, 'a> {
    pub(super) fn new(
        chunk: &'c Chunk<'a>,
        constants: Option<&'c Constants<'a>>,
        steps_left: &'c mut usize,
    ) -> Self {
        Self {
            chunk,
            constants,
            steps_left,
            frames: Vec::new(),
            values: HashMap::default(),
            seen: HashSet::default(),
            unread: Vec::new(),
            line: 0,
            stray_command: None,
            keys_released_at: None,
            uses_keys: false,
            uses_partners: false,
        }
    }

    pub(super) fn judge_script(self) -> Verdict {
        self.judge(MAIN, &[])
    }

    /// The callback is a closure of the main chunk's.
    pub(super) fn judge_function(mut self, callback: FunctionId) -> Verdict {
        self.frames.push(Closure {
            function: MAIN,
            frame: 0,
        });
        self.judge(callback, &[Value::Keys, Value::Unknown])
    }

    fn judge(mut self, function: FunctionId, arguments: &[Value<'a>]) -> Verdict {
        if let Err(flaw) = self.read_all(Closure { function, frame: 0 }, arguments) {
            return Verdict::All(flaw);
        }
        let released = self.keys_released_at.filter(|_| self.uses_keys);
        let changeable = released.map(|line| Flaw::new(Reason::ChangeableKeys, line, b""));
        let proven = match self.uses_partners {
            true => Verdict::Partners,
            false => Verdict::Keys,
        };
        (changeable.or(self.stray_command)).map_or(proven, Verdict::Slot)
    }

    fn read_all(&mut self, entry: Closure, arguments: &[Value<'a>]) -> Proof {
        let first = self.activation(entry, arguments)?;
        self.read(first, true)?;
        while let Some(next) = self.unread.pop() {
            self.read(next, false)?;
        }
        Ok(())
    }

    /// The results of the entry become the reply.
    fn read(&mut self, (closure, arguments): Activation<'a>, is_entry: bool) -> Proof {
        let function = &self.chunk.functions[closure.function];
        self.frames.push(closure);
        self.bind(&function.parameters, &arguments)?;
        self.statements(&function.body, is_entry)
    }

    fn activation(&mut self, closure: Closure, arguments: &[Value<'a>]) -> Proof<Activation<'a>> {
        let function = &self.chunk.functions[closure.function];
        let count = function.parameters.len();
        self.spend(count)?;
        if function.is_variadic {
            self.release_all(arguments.get(count..).unwrap_or_default())?;
        }
        // Other strings would only have the function read once more.
        let values = (0..count).map(|index| match value_at(arguments, index) {
            Value::Text(text) if names::get(text).is_none() => Value::Unknown,
            value => value,
        });
        Ok((closure, values.collect()))
    }

    fn call_later(&mut self, closure: Closure, arguments: &[Value<'a>]) -> Proof {
        let activation = self.activation(closure, arguments)?;
        if self.seen.insert(activation.clone()) {
            self.unread.push(activation);
        }
        Ok(())
    }

    fn flaw(&self, reason: Reason, subject: &[u8]) -> Flaw {
        Flaw::new(reason, self.line, subject)
    }

    fn spend(&mut self, steps: usize) -> Proof {
        let left = self.steps_left.checked_sub(steps);
        *self.steps_left = left.ok_or_else(|| Flaw::new(Reason::TooComplex, 0, b""))?;
        Ok(())
    }

    fn release(&mut self, value: Value<'a>) -> Proof {
        match value {
            Value::Keys | Value::KeysIterator => _ = self.keys_released_at.get_or_insert(self.line),
            Value::Api | Value::Call => return Err(self.flaw(Reason::HiddenCall, b"")),
            Value::JsonLibrary => return Err(self.flaw(Reason::State, b"cjson")),
            Value::MathLibrary => return Err(self.flaw(Reason::State, b"math")),
            Value::Closure(closure) => self.call_later(closure, &[])?,
            _ => {}
        }
        Ok(())
    }

    fn release_all(&mut self, values: &[Value<'a>]) -> Proof {
        values.iter().try_for_each(|value| self.release(*value))
    }

    fn release_result(&mut self, expression: &Expression<'a>) -> Proof {
        let value = self.evaluate(expression)?;
        self.release(value)
    }

    fn bind(&mut self, variables: &[VariableId], values: &[Value<'a>]) -> Proof {
        self.spend(variables.len())?;
        for (index, &id) in variables.iter().enumerate() {
            let mut value = value_at(values, index);
            if self.chunk.variables[id].is_assigned {
                self.release(std::mem::replace(&mut value, Value::Unknown))?;
            }
            self.values.insert((self.frames.len() - 1, id), value);
        }
        Ok(())
    }

    fn statements(&mut self, statements: &[Statement<'a>], is_entry: bool) -> Proof {
        self.spend(statements.len())?;
        for statement in statements {
            match statement {
                Statement::Local(variables, values) => {
                    let values = self.list(values)?;
                    self.bind(variables, &values)?;
                }
                Statement::Assignment(targets, values) => {
                    targets.iter().try_for_each(|it| self.assign_to(it))?;
                    values.iter().try_for_each(|it| self.release_result(it))?;
                }
                Statement::Evaluation(expression) => self.release_result(expression)?,
                Statement::Return(values) => {
                    let mut values = self.list(values)?;
                    values.retain(|value| !is_entry || *value != Value::Keys);
                    self.release_all(&values)?;
                }
                Statement::Iteration(variables, values) => self.iteration(variables, values)?,
                Statement::Branches(inner) => self.statements(inner, is_entry)?,
            }
        }
        Ok(())
    }

    fn iteration(&mut self, variables: &[VariableId], values: &[Expression<'a>]) -> Proof {
        let values = values.iter().map(|value| self.evaluate(value));
        let values = values.collect::<Proof<Vec<_>>>()?;
        if values == [Value::KeysIterator] {
            return self.bind(variables, &[Value::Unknown, Value::Key]);
        }
        self.release_all(&values)?;
        self.bind(variables, &[])
    }

    fn assign_to(&mut self, target: &Expression<'a>) -> Proof {
        let Term::Chain(first, suffixes) = &target.term else {
            return self.release_result(target);
        };
        let (last, others) = suffixes.split_last().expect("a chain has a suffix");
        let table = self.chain(first, others)?;
        self.release(table)?;
        self.suffix(Value::Unknown, last).map(drop)
    }

    /// An iterator is several values, of which the second is its table, so it is followed no further.
    fn operand(&mut self, expression: &Expression<'a>) -> Proof<Value<'a>> {
        match self.evaluate(expression)? {
            Value::KeysIterator => self.release(Value::Keys).and(Ok(Value::Several)),
            value => Ok(value),
        }
    }

    fn list(&mut self, expressions: &[Expression<'a>]) -> Proof<Vec<Value<'a>>> {
        expressions.iter().map(|it| self.operand(it)).collect()
    }

    fn evaluate(&mut self, expression: &Expression<'a>) -> Proof<Value<'a>> {
        self.line = expression.line;
        self.spend(1)?;
        match &expression.term {
            Term::Scalar => {}
            Term::Text(text) => return Ok(Value::Text(text)),
            Term::Varargs => return Ok(Value::Several),
            Term::Local(id) => return self.local(*id),
            Term::Global(name) => return self.global(name),
            &Term::Function(function) => {
                let frame = self.frames.len() - 1;
                return Ok(Value::Closure(Closure { function, frame }));
            }
            Term::Table(fields) => {
                for (key, value) in fields {
                    if let TableKey::Computed(key) = key {
                        self.release_result(key)?;
                    }
                    self.release_result(value)?;
                }
            }
            Term::Length(operand) => match self.operand(operand)? {
                Value::Keys => {}
                other => self.release(other)?,
            },
            Term::Operation(operands) => {
                operands.iter().try_for_each(|it| self.release_result(it))?
            }
            Term::Parenthesis(inner) => return Ok(self.operand(inner)?.single()),
            Term::Chain(first, suffixes) => return self.chain(first, suffixes),
        }
        Ok(Value::Unknown)
    }

    fn local(&self, id: VariableId) -> Proof<Value<'a>> {
        let (variable, mut frame) = (&self.chunk.variables[id], self.frames.len() - 1);
        if let Some(constants) = self.constants.filter(|_| variable.owner == MAIN) {
            let value = constants.get(&id).map(|constant| constant.value());
            return value.ok_or_else(|| self.flaw(Reason::State, variable.name));
        }
        while self.frames[frame].function != variable.owner {
            frame = self.frames[frame].frame;
        }
        // A frame is read to its end before any of its closures.
        Ok(self.values[&(frame, id)])
    }

    fn global(&self, name: &[u8]) -> Proof<Value<'a>> {
        let is_library = self.constants.is_some();
        Ok(match name {
            b"KEYS" if !is_library => Value::Keys,
            b"redis" | b"server" => Value::Api,
            b"unpack" => Value::Unpack,
            b"ipairs" | b"pairs" => Value::Iterate,
            b"pcall" => Value::Protect,
            b"type" => Value::Reader,
            b"table" => Value::TableLibrary,
            b"cjson" => Value::JsonLibrary,
            // Functions share one sequence of random numbers and one heap. Scripts do not.
            b"math" if is_library => Value::MathLibrary,
            b"collectgarbage" | b"gcinfo" if is_library => {
                return Err(self.flaw(Reason::State, name));
            }
            b"_G" | b"load" | b"loadstring" => return Err(self.flaw(Reason::HiddenCall, name)),
            _ => Value::Unknown,
        })
    }

    fn chain(&mut self, first: &Expression<'a>, suffixes: &[Suffix<'a>]) -> Proof<Value<'a>> {
        self.spend(suffixes.len())?;
        let value = self.evaluate(first)?;
        (suffixes.iter()).try_fold(value, |value, suffix| self.suffix(value, suffix))
    }

    fn suffix(&mut self, value: Value<'a>, suffix: &Suffix<'a>) -> Proof<Value<'a>> {
        let line = self.line;
        let mut arguments = |expressions| {
            let values = self.list(expressions);
            self.line = line;
            values
        };
        match suffix {
            Suffix::Field(name) => self.field(value, name),
            Suffix::Index(index) => {
                self.release_result(index)?;
                match value {
                    Value::Keys => Ok(Value::Key),
                    _ => self.release(value).and(Ok(Value::Unknown)),
                }
            }
            Suffix::Call(expressions) => {
                let values = arguments(expressions)?;
                self.call(value, &values)
            }
            Suffix::Method(expressions) => {
                let values = arguments(expressions)?;
                self.release(value)?;
                self.call(Value::Unknown, &values)
            }
        }
    }

    fn field(&mut self, table: Value<'a>, name: &[u8]) -> Proof<Value<'a>> {
        Ok(match (table, name) {
            (Value::Api, b"call" | b"pcall") => Value::Call,
            (Value::MathLibrary, b"random" | b"randomseed") => {
                return Err(self.flaw(Reason::State, &[b"math.", name].concat()));
            }
            (Value::JsonLibrary, _) if JsonSettings::has_setter(name) => {
                return Err(self.flaw(Reason::State, &[b"cjson.", name].concat()));
            }
            (Value::TableLibrary, b"concat" | b"getn") | (Value::JsonLibrary, b"encode") => {
                Value::Reader
            }
            (Value::Api | Value::MathLibrary | Value::JsonLibrary, _) => Value::Unknown,
            _ => self.release(table).and(Ok(Value::Unknown))?,
        })
    }

    fn call(&mut self, function: Value<'a>, arguments: &[Value<'a>]) -> Proof<Value<'a>> {
        let (result, released) = match (function, arguments) {
            (Value::Unpack, [Value::Keys, bounds @ ..]) => (Value::UnpackedKeys, bounds),
            (Value::Iterate, [Value::Keys]) => (Value::KeysIterator, &[][..]),
            (Value::Reader, [Value::Keys, others @ ..]) => (Value::Several, others),
            (Value::Protect, [inner @ (Value::Call | Value::Closure(_)), others @ ..]) => {
                return self.call(*inner, others);
            }
            (Value::Closure(closure), _) => {
                self.call_later(closure, arguments)?;
                (Value::Several, &[][..])
            }
            (Value::Call, words) => {
                self.command(words)?;
                (Value::Several, words)
            }
            _ => {
                self.release(function)?;
                (Value::Several, arguments)
            }
        };
        self.release_all(released).and(Ok(result))
    }

    fn command(&mut self, words: &[Value]) -> Proof {
        let entry = match words {
            [Value::Text(name), ..] => names::get(name),
            _ => None,
        };
        let entry = entry.ok_or_else(|| self.flaw(Reason::ComputedCommand, b""))?;
        let (command, name) = (&entry.command, entry.command.name.as_bytes());
        if !entry.subcommands.is_empty()
            || !matches!(
                command.reach,
                Reach::Keys | Reach::Partners | Reach::EachKey(_)
            )
        {
            return Err(self.flaw(Reason::WideCommand, name));
        }
        self.uses_keys |= !command.keys.is_empty();
        self.uses_partners |= command.partners.is_some();
        let reason = match has_declared_keys(entry, words) {
            Some(true) => return Ok(()),
            Some(false) => Reason::UndeclaredKey,
            None => Reason::WideCommand,
        };
        if self.stray_command.is_none() {
            self.stray_command = Some(self.flaw(reason, name));
        }
        Ok(())
    }
}
