//! What the proof needs of a source: its expressions, with each name resolved to its variable.
//!
//! The proof does not follow the flow of control, so conditions and loops leave only their parts.

/// Indexes `Chunk::functions`.
pub(super) type FunctionId = usize;
/// Indexes `Chunk::variables`.
pub(super) type VariableId = usize;

/// The code outside any function.
pub(super) const MAIN: FunctionId = 0;

#[derive(Default)]
pub(super) struct Chunk<'a> {
    pub(super) functions: Vec<Function<'a>>,
    pub(super) variables: Vec<Variable<'a>>,
}

#[derive(Default)]
pub(super) struct Function<'a> {
    pub(super) parameters: Vec<VariableId>,
    pub(super) is_variadic: bool,
    pub(super) body: Vec<Statement<'a>>,
}

pub(super) struct Variable<'a> {
    pub(super) name: &'a [u8],
    pub(super) owner: FunctionId,
    /// Something assigns to it after its declaration.
    pub(super) is_assigned: bool,
    /// How many of its uses could change a table in it, or hand that to other code.
    pub(super) exposures: usize,
}

pub(super) enum Statement<'a> {
    Local(Vec<VariableId>, Vec<Expression<'a>>),
    /// The targets, and the values.
    Assignment(Vec<Expression<'a>>, Vec<Expression<'a>>),
    /// A call, a condition or a loop's bound.
    Evaluation(Expression<'a>),
    Return(Vec<Expression<'a>>),
    /// The head of a `for ... in`.
    Iteration(Vec<VariableId>, Vec<Expression<'a>>),
    /// Each of these may run any number of times.
    Branches(Vec<Statement<'a>>),
}

pub(super) struct Expression<'a> {
    pub(super) line: u32,
    pub(super) term: Term<'a>,
}

pub(super) enum Term<'a> {
    /// A number, a boolean or nil.
    Scalar,
    /// A string as it is written, with any escapes.
    Text(&'a [u8]),
    Varargs,
    Local(VariableId),
    Global(&'a [u8]),
    Function(FunctionId),
    Table(Vec<(TableKey<'a>, Expression<'a>)>),
    Length(Box<Expression<'a>>),
    /// The operands of any other operators.
    Operation(Vec<Expression<'a>>),
    Parenthesis(Box<Expression<'a>>),
    /// It has at least one suffix.
    Chain(Box<Expression<'a>>, Vec<Suffix<'a>>),
}

pub(super) enum TableKey<'a> {
    Next,
    Name(&'a [u8]),
    Computed(Expression<'a>),
}

pub(super) enum Suffix<'a> {
    Field(&'a [u8]),
    Index(Expression<'a>),
    Call(Vec<Expression<'a>>),
    Method(Vec<Expression<'a>>),
}
