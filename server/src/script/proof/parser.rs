//! Reads a source that has compiled, which also bounds its nesting.

use foldhash::HashMap;

use super::lexer::{Lexer, Token};
use super::syntax::{
    Chunk, Expression, Function, FunctionId, MAIN, Statement, Suffix, TableKey, Term, Variable,
    VariableId,
};

const BINARY: [&str; 15] = [
    "+", "-", "*", "/", "%", "^", "..", "==", "~=", "<", "<=", ">", ">=", "and", "or",
];

type Block<'a> = Vec<Statement<'a>>;

pub(super) fn parse(code: &[u8]) -> Option<Chunk<'_>> {
    let mut parser = Parser {
        lexer: Lexer(code),
        token: Token::End,
        rest: code,
        line: 1,
        chunk: Chunk::default(),
        function: MAIN,
        in_scope: Vec::new(),
        by_name: HashMap::default(),
    };
    parser.advance();
    parser.chunk.functions.push(Function::default());
    let mut body = Block::new();
    parser.statements(&mut body)?;
    parser.chunk.functions[MAIN].body = body;
    (parser.token == Token::End).then_some(parser.chunk)
}

/// Each method reads one of Lua's productions, and returns `None` if it does not recognise it.
struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    /// The source from that token on, and the token's line.
    rest: &'a [u8],
    line: u32,
    chunk: Chunk<'a>,
    function: FunctionId,
    /// Both have the innermost variable last.
    in_scope: Vec<VariableId>,
    by_name: HashMap<&'a [u8], Vec<VariableId>>,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Token<'a> {
        self.lexer.skip_blanks();
        let passed = &self.rest[..self.rest.len() - self.lexer.0.len()];
        self.line += passed.iter().filter(|byte| **byte == b'\n').count() as u32;
        self.rest = self.lexer.0;
        std::mem::replace(&mut self.token, self.lexer.next())
    }

    fn is_at(&self, marks: &[&str]) -> bool {
        marks
            .iter()
            .any(|mark| self.token == Token::Mark(mark.as_bytes()))
    }

    fn accept(&mut self, mark: &str) -> bool {
        self.is_at(&[mark]).then(|| self.advance()).is_some()
    }

    fn expect(&mut self, mark: &str) -> Option<()> {
        self.accept(mark).then_some(())
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        match self.advance() {
            Token::Name(name) => Some(name),
            _ => None,
        }
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn declare(&mut self, name: &'a [u8]) -> VariableId {
        let id = self.chunk.variables.len();
        self.chunk.variables.push(Variable {
            name,
            owner: self.function,
            is_assigned: false,
            exposures: 0,
        });
        self.in_scope.push(id);
        self.by_name.entry(name).or_default().push(id);
        id
    }

    fn declare_all(&mut self, names: Vec<&'a [u8]>) -> Vec<VariableId> {
        names.into_iter().map(|name| self.declare(name)).collect()
    }

    fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let outer = self.in_scope.len();
        let result = inside(self)?;
        for id in self.in_scope.drain(outer..) {
            self.by_name.get_mut(self.chunk.variables[id].name)?.pop();
        }
        Some(result)
    }

    /// Each use counts as an exposure, until `note_read` takes that back.
    fn variable(&mut self) -> Option<Expression<'a>> {
        let (line, name) = (self.line, self.name()?);
        let term = match self.by_name.get(name).and_then(|ids| ids.last()) {
            Some(&id) => {
                self.chunk.variables[id].exposures += 1;
                Term::Local(id)
            }
            None => Term::Global(name),
        };
        Some(Expression { line, term })
    }

    fn note_read(&mut self, table: &Expression) {
        if let Term::Local(id) = table.term {
            self.chunk.variables[id].exposures -= 1;
        }
    }

    /// Notes the first argument as read, if the expression calls one of these global functions.
    fn note_read_by(&mut self, readers: &[&[u8]], call: &Expression) {
        if let Term::Chain(function, suffixes) = &call.term
            && matches!(function.term, Term::Global(name) if readers.contains(&name))
            && let [Suffix::Call(arguments)] = &suffixes[..]
            && let Some(table) = arguments.first()
        {
            self.note_read(table);
        }
    }

    fn assignment(
        &mut self,
        targets: Vec<Expression<'a>>,
        values: Vec<Expression<'a>>,
    ) -> Statement<'a> {
        for target in &targets {
            match &target.term {
                Term::Local(id) => self.chunk.variables[*id].is_assigned = true,
                Term::Chain(table, _) => {
                    if let Term::Local(id) = table.term {
                        self.chunk.variables[id].exposures += 1;
                    }
                }
                _ => {}
            }
        }
        Statement::Assignment(targets, values)
    }

    fn is_at_end_of_block(&self) -> bool {
        self.token == Token::End || self.is_at(&["end", "else", "elseif", "until"])
    }

    fn statements(&mut self, block: &mut Block<'a>) -> Option<()> {
        while !self.is_at_end_of_block() {
            self.statement(block)?;
            self.accept(";");
        }
        Some(())
    }

    fn block_to_end(&mut self, block: &mut Block<'a>) -> Option<()> {
        self.scoped(|parser| parser.statements(block))?;
        self.expect("end")
    }

    fn branches(
        &mut self,
        inside: fn(&mut Self, &mut Block<'a>) -> Option<()>,
    ) -> Option<Statement<'a>> {
        let mut block = Block::new();
        self.scoped(|parser| inside(parser, &mut block))?;
        Some(Statement::Branches(block))
    }

    fn condition(&mut self, block: &mut Block<'a>) -> Option<()> {
        block.push(Statement::Evaluation(self.expression()?));
        Some(())
    }

    fn statement(&mut self, block: &mut Block<'a>) -> Option<()> {
        if matches!(self.token, Token::Name(_) | Token::Mark(b"(")) {
            block.push(self.call_or_assignment()?);
            return Some(());
        }
        let statement = match self.advance() {
            Token::Mark(b"local") => self.local(),
            Token::Mark(b"if") => self.branches(Self::conditional),
            Token::Mark(b"for") => self.branches(Self::for_loop),
            Token::Mark(b"while") => self.branches(Self::while_loop),
            Token::Mark(b"repeat") => self.branches(Self::repeat_loop),
            Token::Mark(b"function") => self.function_statement(),
            Token::Mark(b"return") if self.is_at_end_of_block() || self.is_at(&[";"]) => {
                Some(Statement::Return(Vec::new()))
            }
            Token::Mark(b"return") => self.list(Self::expression).map(Statement::Return),
            Token::Mark(b"do") => return self.block_to_end(block),
            Token::Mark(b"break") => return Some(()),
            _ => None,
        };
        block.push(statement?);
        Some(())
    }

    fn call_or_assignment(&mut self) -> Option<Statement<'a>> {
        let targets = self.list(Self::suffixed)?;
        if !self.accept("=") {
            let [call] = targets.try_into().ok()?;
            return Some(Statement::Evaluation(call));
        }
        let values = self.list(Self::expression)?;
        Some(self.assignment(targets, values))
    }

    fn local(&mut self) -> Option<Statement<'a>> {
        if self.accept("function") {
            let name = self.name()?;
            let variable = self.declare(name);
            return Some(Statement::Local(
                vec![variable],
                vec![self.function_body(false)?],
            ));
        }
        let names = self.list(Self::name)?;
        let values = match self.accept("=") {
            true => self.list(Self::expression)?,
            false => Vec::new(),
        };
        Some(Statement::Local(self.declare_all(names), values))
    }

    fn conditional(&mut self, block: &mut Block<'a>) -> Option<()> {
        loop {
            self.condition(block)?;
            self.expect("then")?;
            self.scoped(|parser| parser.statements(block))?;
            if !self.accept("elseif") {
                self.accept("else");
                return self.block_to_end(block);
            }
        }
    }

    fn while_loop(&mut self, block: &mut Block<'a>) -> Option<()> {
        self.condition(block)?;
        self.expect("do")?;
        self.block_to_end(block)
    }

    fn repeat_loop(&mut self, block: &mut Block<'a>) -> Option<()> {
        self.statements(block)?;
        self.expect("until")?;
        self.condition(block)
    }

    fn for_loop(&mut self, block: &mut Block<'a>) -> Option<()> {
        let names = self.list(Self::name)?;
        let is_generic = self.advance() == Token::Mark(b"in");
        let values = self.list(Self::expression)?;
        let variables = self.declare_all(names);
        if is_generic {
            if let [iterator] = &values[..] {
                self.note_read_by(&[b"ipairs", b"pairs"], iterator);
            }
            block.push(Statement::Iteration(variables, values));
        } else {
            block.extend(values.into_iter().map(Statement::Evaluation));
            block.push(Statement::Local(variables, Vec::new()));
        }
        self.expect("do")?;
        self.block_to_end(block)
    }

    fn function_statement(&mut self) -> Option<Statement<'a>> {
        let (first, mut fields) = (self.variable()?, Vec::new());
        while self.accept(".") {
            fields.push(Suffix::Field(self.name()?));
        }
        let is_method = self.accept(":");
        if is_method {
            fields.push(Suffix::Field(self.name()?));
        }
        let function = self.function_body(is_method)?;
        Some(self.assignment(vec![chain(first, fields)], vec![function]))
    }

    fn function_body(&mut self, is_method: bool) -> Option<Expression<'a>> {
        let (line, id) = (self.line, self.chunk.functions.len());
        self.chunk.functions.push(Function::default());
        let outer = std::mem::replace(&mut self.function, id);
        self.expect("(")?;
        self.chunk.functions[id] = self.scoped(|parser| {
            let mut function = Function::default();
            (function.parameters).extend(is_method.then(|| parser.declare(b"self")));
            loop {
                match parser.advance() {
                    Token::Name(name) => function.parameters.push(parser.declare(name)),
                    Token::Mark(b"...") => {
                        let table = vec![parser.declare(b"arg")];
                        function.body.push(Statement::Local(table, Vec::new()));
                        function.is_variadic = true;
                    }
                    Token::Mark(b",") => {}
                    Token::Mark(b")") => break,
                    _ => return None,
                }
            }
            parser.block_to_end(&mut function.body).and(Some(function))
        })?;
        self.function = outer;
        let term = Term::Function(id);
        Some(Expression { line, term })
    }

    /// Nothing is known of an operator's result, so precedence does not matter.
    fn expression(&mut self) -> Option<Expression<'a>> {
        let (line, first) = (self.line, self.operand()?);
        if !self.is_at(&BINARY) {
            return Some(first);
        }
        let mut operands = vec![first];
        while self.is_at(&BINARY) {
            self.advance();
            operands.push(self.operand()?);
        }
        let term = Term::Operation(operands);
        Some(Expression { line, term })
    }

    fn operand(&mut self) -> Option<Expression<'a>> {
        let (line, mut innermost) = (self.line, None);
        while self.is_at(&["not", "-", "#"]) {
            innermost = Some(self.advance());
        }
        let term = match (innermost, self.simple()?) {
            (None, operand) => return Some(operand),
            // `^` binds more tightly, and would hand the table to a metamethod.
            (Some(Token::Mark(b"#")), operand) if !self.is_at(&["^"]) => {
                self.note_read(&operand);
                Term::Length(operand.into())
            }
            (_, operand) => Term::Operation(vec![operand]),
        };
        Some(Expression { line, term })
    }

    fn simple(&mut self) -> Option<Expression<'a>> {
        if matches!(self.token, Token::Name(_) | Token::Mark(b"(")) {
            return self.suffixed();
        }
        let line = self.line;
        let term = match self.advance() {
            Token::Text(text) => Term::Text(text),
            Token::Mark(b"...") => Term::Varargs,
            Token::Number | Token::Mark(b"nil" | b"true" | b"false") => Term::Scalar,
            Token::Mark(b"{") => self.table()?,
            Token::Mark(b"function") => return self.function_body(false),
            _ => return None,
        };
        Some(Expression { line, term })
    }

    fn table(&mut self) -> Option<Term<'a>> {
        let mut fields = Vec::new();
        while !self.accept("}") {
            let is_named = matches!(self.token, Token::Name(_))
                && ({ self.lexer }.next() == Token::Mark(b"="));
            let key = if is_named {
                TableKey::Name(self.name()?)
            } else if self.accept("[") {
                TableKey::Computed(self.enclosed("]")?)
            } else {
                TableKey::Next
            };
            if !matches!(key, TableKey::Next) {
                self.expect("=")?;
            }
            fields.push((key, self.expression()?));
            if self.is_at(&[",", ";"]) {
                self.advance();
            }
        }
        Some(Term::Table(fields))
    }

    fn enclosed(&mut self, closing: &str) -> Option<Expression<'a>> {
        let inner = self.expression()?;
        self.expect(closing).and(Some(inner))
    }

    /// A variable or a parenthesis, and the fields and calls that follow it.
    fn suffixed(&mut self) -> Option<Expression<'a>> {
        let (line, mut suffixes) = (self.line, Vec::new());
        let first = if self.accept("(") {
            let term = Term::Parenthesis(self.enclosed(")")?.into());
            Expression { line, term }
        } else {
            self.variable()?
        };
        loop {
            suffixes.push(if self.accept(".") {
                Suffix::Field(self.name()?)
            } else if self.accept("[") {
                Suffix::Index(self.enclosed("]")?)
            } else if self.accept(":") {
                self.name()?;
                Suffix::Method(self.arguments()?)
            } else if matches!(self.token, Token::Text(_) | Token::Mark(b"(" | b"{")) {
                Suffix::Call(self.arguments()?)
            } else {
                break;
            });
        }
        if let [Suffix::Field(_) | Suffix::Index(_), ..] = suffixes[..] {
            self.note_read(&first);
        }
        let whole = chain(first, suffixes);
        self.note_read_by(&[b"unpack"], &whole);
        Some(whole)
    }

    fn arguments(&mut self) -> Option<Vec<Expression<'a>>> {
        if !self.accept("(") {
            Some(vec![self.simple()?])
        } else if self.accept(")") {
            Some(Vec::new())
        } else {
            let arguments = self.list(Self::expression)?;
            self.expect(")").and(Some(arguments))
        }
    }
}

fn chain<'a>(first: Expression<'a>, suffixes: Vec<Suffix<'a>>) -> Expression<'a> {
    if suffixes.is_empty() {
        return first;
    }
    Expression {
        line: first.line,
        term: Term::Chain(first.into(), suffixes),
    }
}
