//! What a library's main chunk leaves for its functions: constants, and which function has which name.
//!
//! That chunk sees no data, clock, chance or address, so it does the same in every Lua state. Any of
//! its variables that is not shown to be a constant counts as state.

use foldhash::HashMap;

use super::syntax::{
    Chunk, Expression, FunctionId, MAIN, Statement, Suffix, TableKey, Term, VariableId,
};
use super::value::{Closure, Value};

/// A value that no code changes.
#[derive(Clone, Copy)]
pub(super) enum Constant<'a> {
    /// A string, a number, a boolean or nil.
    Scalar,
    Text(&'a [u8]),
    /// It has only scalars, and is only read.
    Table,
    /// Its variables are judged where it uses them.
    Function(FunctionId),
    /// `redis` as the main chunk sees it, which cannot call commands.
    Api,
    Register,
    Log,
}

impl<'a> Constant<'a> {
    pub(super) fn value(self) -> Value<'a> {
        match self {
            Self::Text(text) => Value::Text(text),
            Self::Function(function) => Value::Closure(Closure { function, frame: 0 }),
            _ => Value::Unknown,
        }
    }
}

pub(super) type Constants<'a> = HashMap<VariableId, Constant<'a>>;

#[derive(Default)]
pub(super) struct Library<'a> {
    pub(super) constants: Constants<'a>,
    /// The registrations that are sure to have run. A second one of the same name would have failed.
    pub(super) callbacks: HashMap<&'a [u8], FunctionId>,
}

fn may_return(statement: &Statement) -> bool {
    match statement {
        Statement::Return(_) => true,
        Statement::Branches(inner) => inner.iter().any(may_return),
        _ => false,
    }
}

impl<'a> Library<'a> {
    pub(super) fn new(chunk: &Chunk<'a>) -> Self {
        let mut library = Self::default();
        let statements = chunk.functions[MAIN].body.iter();
        for statement in statements.take_while(|statement| !may_return(statement)) {
            match statement {
                Statement::Local(variables, values) => {
                    for (&id, value) in variables.iter().zip(values) {
                        let variable = &chunk.variables[id];
                        let constant = match &value.term {
                            _ if variable.is_assigned => None,
                            Term::Table(fields) if variable.exposures == 0 => library.table(fields),
                            _ => library.constant(value),
                        };
                        library.constants.extend(constant.map(|it| (id, it)));
                    }
                }
                Statement::Evaluation(call) => library.callbacks.extend(library.registration(call)),
                _ => {}
            }
        }
        library
    }

    fn is_scalar(&self, expression: &Expression<'a>) -> bool {
        matches!(
            self.constant(expression),
            Some(Constant::Scalar | Constant::Text(_))
        )
    }

    fn table(&self, fields: &[(TableKey<'a>, Expression<'a>)]) -> Option<Constant<'a>> {
        let is_plain = fields.iter().all(|(key, value)| {
            !matches!(key, TableKey::Computed(key) if !self.is_scalar(key)) && self.is_scalar(value)
        });
        is_plain.then_some(Constant::Table)
    }

    fn constant(&self, expression: &Expression<'a>) -> Option<Constant<'a>> {
        match &expression.term {
            Term::Scalar | Term::Length(_) => Some(Constant::Scalar),
            Term::Text(text) => Some(Constant::Text(text)),
            Term::Local(id) => self.constants.get(id).copied(),
            Term::Global(b"redis" | b"server") => Some(Constant::Api),
            Term::Function(function) => Some(Constant::Function(*function)),
            Term::Operation(operands) => {
                (operands.iter().all(|it| self.is_scalar(it))).then_some(Constant::Scalar)
            }
            Term::Parenthesis(inner) => self.constant(inner),
            Term::Chain(first, suffixes) => self.chain(first, suffixes),
            Term::Varargs | Term::Global(_) | Term::Table(_) => None,
        }
    }

    fn chain(&self, first: &Expression<'a>, suffixes: &[Suffix<'a>]) -> Option<Constant<'a>> {
        match (self.constant(first)?, suffixes) {
            (constant, []) => Some(constant),
            (Constant::Api, [Suffix::Field(b"register_function")]) => Some(Constant::Register),
            (Constant::Api, [Suffix::Field(b"log")]) => Some(Constant::Log),
            (Constant::Api, [Suffix::Field(_)])
            | (Constant::Table, [Suffix::Field(_) | Suffix::Index(_)]) => Some(Constant::Scalar),
            _ => None,
        }
    }

    fn registration(&self, call: &Expression<'a>) -> Option<(&'a [u8], FunctionId)> {
        let Term::Chain(first, suffixes) = &call.term else {
            return None;
        };
        let (Suffix::Call(arguments), path) = suffixes.split_last()? else {
            return None;
        };
        let (name, callback) = match &arguments[..] {
            [name, callback] => (name, callback),
            [table] => (named(table, b"function_name")?, named(table, b"callback")?),
            _ => return None,
        };
        match (
            self.chain(first, path)?,
            self.constant(name)?,
            self.constant(callback)?,
        ) {
            (Constant::Register, Constant::Text(name), Constant::Function(callback)) => {
                Some((name, callback))
            }
            _ => None,
        }
    }
}

/// A named argument, if no other field can be taken for it.
fn named<'e, 'a>(table: &'e Expression<'a>, wanted: &[u8]) -> Option<&'e Expression<'a>> {
    let Term::Table(fields) = &table.term else {
        return None;
    };
    let mut candidates = fields.iter().filter(|(key, _)| match key {
        TableKey::Name(name) => name.eq_ignore_ascii_case(wanted),
        _ => true,
    });
    match (candidates.next(), candidates.next()) {
        (Some((TableKey::Name(_), value)), None) => Some(value),
        _ => None,
    }
}
