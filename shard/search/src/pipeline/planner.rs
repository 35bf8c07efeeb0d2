//! Resolves the names in a request's clauses, one clause after another.

use std::sync::Arc;

use indexmap::IndexMap;

use super::arrange::Arrangement;
use super::clauses::{Arrange, Clause, Group, property_name};
use super::group::Grouping;
use super::plan::{Gather, Input, Plan, RowStep, Step};
use super::rows::{Column, Extra, Layout};
use super::{MAX_SLOTS, reducer_arguments};
use crate::definition::Definition;
use crate::expression::Expression;
use crate::words::{Code, Words};
use crate::{Error, Result};

/// The rows that SORTBY keeps without MAX or LIMIT.
const DEFAULT_COUNT: usize = 10;

#[derive(Clone, Copy)]
struct Binding {
    slot: usize,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// The query or a step, whose values LOAD leaves alone.
    Computed,
    /// A SORTABLE field's stored value, which LOAD replaces with the document's own.
    Sortable,
    Loaded,
}

pub(super) struct Planner<'a> {
    definition: &'a Definition,
    /// The most rows that a sort keeps, and that a reply without a cursor has.
    max_rows: usize,
    /// FT.HYBRID wants `@` or `$` before every name, and sorts by score when it has no SORTBY.
    pub(super) is_hybrid: bool,
    /// What LOAD gives for `__score`, if it is not a field of the document.
    pub(super) loads_score: bool,
    names: IndexMap<Box<[u8]>, Binding>,
    /// For each slot, the input that is still to be loaded into it.
    unloaded: Vec<Option<Input>>,
    /// The width of each earlier set of slots.
    widths: Vec<usize>,
    inputs: Vec<Input>,
    input_slots: Vec<usize>,
    late_inputs: Vec<usize>,
    head: Vec<RowStep>,
    gather: Option<Gather>,
    tail: Vec<Step>,
    everything: Option<usize>,
    sort_key: Option<usize>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(definition: &'a Definition, max_rows: usize) -> Self {
        Self {
            definition,
            max_rows,
            is_hybrid: false,
            loads_score: false,
            names: IndexMap::new(),
            unloaded: Vec::new(),
            widths: Vec::new(),
            inputs: Vec::new(),
            input_slots: Vec::new(),
            late_inputs: Vec::new(),
            head: Vec::new(),
            gather: None,
            tail: Vec::new(),
            everything: None,
            sort_key: None,
        }
    }

    pub(super) fn knows(&self, name: &[u8]) -> bool {
        self.names.contains_key(name)
    }

    /// Names something that the query yields.
    pub(super) fn provide(&mut self, name: &[u8], input: Input) -> Result {
        self.bind(name, Origin::Computed, Some(input)).map(drop)
    }

    pub(super) fn provide_distance(&mut self, name: &[u8], input: Input) -> Result {
        if self.field(name).is_some() {
            return Err(Code::IndexExists.around("Property `", name, "` already exists in schema"));
        }
        self.provide(name, input)
    }

    pub(super) fn clause(&mut self, clause: &Clause, seed: u64) -> Result {
        match clause {
            Clause::Load(_) | Clause::LoadAll if self.is_grouped() => {
                Err("SEARCH_QUERY_BAD LOAD cannot be applied after projectors or reducers")?;
            }
            Clause::Load(words) => self.load(words)?,
            Clause::LoadAll => self.load_all()?,
            Clause::Apply { expression, name } => {
                let expression = self.expression(expression)?;
                let slot = self.bind(name, Origin::Computed, None)?;
                self.row_step(RowStep::Apply(expression, slot));
            }
            Clause::Filter(expression) => {
                let expression = self.expression(expression)?;
                self.row_step(RowStep::Filter(expression));
            }
            Clause::Arrange(arrange) => self.arrange(arrange)?,
            Clause::Group(group) => self.group(group, seed)?,
        }
        Ok(())
    }

    /// `layout` has the request's options, and gets the slots here.
    pub(super) fn finish(mut self, mut layout: Layout, counts_all: bool) -> Plan {
        layout.counts_pages = match &self.gather {
            None => true,
            Some(Gather::Rows(by)) => by.keys.is_empty() && by.end > 0 && self.widths.is_empty(),
            Some(Gather::Groups(..)) => false,
        };
        let streams = |step: &Step| match step {
            Step::Row(_) => true,
            Step::Gather(gather) => matches!(gather, Gather::Rows(by) if by.keys.is_empty()),
        };
        layout.streams = layout.counts_pages && !counts_all && self.tail.iter().all(streams);
        self.gather.get_or_insert(Gather::Rows(Arrangement::ALL));
        for (extra, slot) in &mut layout.extras {
            *slot = match extra {
                Extra::Score => self.unnamed(Input::Score),
                Extra::Payload => self.unnamed(Input::Payload),
                Extra::SortKey => self.sort_key,
            };
        }
        if !layout.no_content {
            for (name, Binding { slot, origin }) in std::mem::take(&mut self.names) {
                let is_verbatim = origin != Origin::Computed;
                let slot = self.need(slot);
                layout.columns.insert(name, Column { slot, is_verbatim });
            }
            layout.everything = self.everything.map(|slot| self.need(slot));
        }
        layout.max_rows = self.max_rows;
        let index = self.definition;
        let special = [
            &index.score_field,
            &index.language_field,
            &index.payload_field,
        ];
        layout.hidden = special.into_iter().flatten().cloned().collect();

        self.widths.push(self.unloaded.len());
        let mut gather = self.gather.expect("it is set above");
        let later = self.tail.iter_mut().filter_map(|step| match step {
            Step::Gather(gather) => Some(gather),
            Step::Row(_) => None,
        });
        let group_widths = [&mut gather]
            .into_iter()
            .chain(later)
            .filter_map(|step| match step {
                Gather::Groups(_, width) => Some(width),
                Gather::Rows(_) => None,
            });
        (group_widths.zip(&self.widths[1..])).for_each(|(width, known)| *width = *known);
        Plan {
            inputs: self.inputs,
            input_slots: self.input_slots,
            late_inputs: self.late_inputs,
            width: self.widths[0],
            head: self.head,
            gather,
            tail: self.tail,
            counts_all,
            layout: Arc::new(layout),
        }
    }

    fn is_grouped(&self) -> bool {
        !self.widths.is_empty()
    }

    /// The field of the schema that a name may still refer to.
    fn field(&self, name: &[u8]) -> Option<usize> {
        let (position, _) = self.definition.field(name)?;
        (!self.is_grouped()).then_some(position)
    }

    fn bind(&mut self, name: &[u8], origin: Origin, input: Option<Input>) -> Result<usize> {
        let slot = self.unloaded.len();
        if slot >= MAX_SLOTS {
            return Err(format!("SEARCH_LIMIT_OVER More than {MAX_SLOTS} properties").into());
        }
        self.unloaded.push(input);
        self.names.insert(name.into(), Binding { slot, origin });
        Ok(slot)
    }

    /// Makes sure that the slot is filled before the next step.
    fn need(&mut self, slot: usize) -> usize {
        if let Some(input) = self.unloaded[slot].take() {
            match self.gather {
                None => self.head.push(RowStep::Load(self.inputs.len())),
                Some(_) => self.late_inputs.push(self.inputs.len()),
            }
            self.inputs.push(input);
            self.input_slots.push(slot);
        }
        slot
    }

    /// A filled slot that no name refers to, while rows are still documents.
    fn unnamed(&mut self, input: Input) -> Option<usize> {
        if self.is_grouped() {
            return None;
        }
        if let Some(known) = self.inputs.iter().position(|known| *known == input) {
            return Some(self.input_slots[known]);
        }
        self.unloaded.push(Some(input));
        Some(self.need(self.unloaded.len() - 1))
    }

    /// The filled slot of a name. A SORTABLE field is always at hand, and the schema's other
    /// fields are if the step `may_load` them.
    fn read(&mut self, name: &[u8], may_load: bool) -> Result<Option<usize>> {
        let slot = match (self.names.get(name), self.field(name)) {
            (Some(binding), _) => binding.slot,
            (None, Some(field)) if self.definition.fields[field].sortable => {
                let (origin, input) = match self.comes_with_everything(field) {
                    true => (Origin::Loaded, Input::Field(field)),
                    false => (Origin::Sortable, Input::Sortable(field)),
                };
                self.bind(name, origin, Some(input))?
            }
            (None, Some(field)) if may_load || self.everything.is_some() => {
                self.bind(name, Origin::Loaded, Some(Input::Field(field)))?
            }
            _ => return Ok(None),
        };
        Ok(Some(self.need(slot)))
    }

    fn comes_with_everything(&self, field: usize) -> bool {
        let field = &self.definition.fields[field];
        self.everything.is_some() && field.name == field.path
    }

    fn property(&mut self, name: &[u8], may_load: bool) -> Result<usize> {
        let start = "Property not loaded nor in pipeline: `";
        (self.read(name, may_load)?).ok_or_else(|| Code::PropNotFound.around(start, name, "`"))
    }

    fn expression(&mut self, text: &[u8]) -> Result<Expression> {
        let mut expression = Expression::parse(text)?;
        expression.bind(|name| self.property(name, false))?;
        expression.bind_terms(|| self.unnamed(Input::MatchedTerms));
        Ok(expression)
    }

    fn row_step(&mut self, step: RowStep) {
        match self.gather {
            None => self.head.push(step),
            Some(_) => self.tail.push(Step::Row(step)),
        }
    }

    fn gather_step(&mut self, step: Gather) {
        match self.gather {
            None => self.gather = Some(step),
            Some(_) => self.tail.push(Step::Gather(step)),
        }
    }

    fn load(&mut self, words: &[&[u8]]) -> Result {
        let mut words = Words::new(words);
        while let Some(word) = words.next() {
            let path = property_name(word, self.is_hybrid, b"LOAD")?;
            let mut name = path;
            if words.keyword("AS") {
                let missing = "SEARCH_PARSE_ARGS LOAD path AS name - must be accompanied with NAME";
                name = words.next().ok_or(missing)?;
                if name.eq_ignore_ascii_case(b"AS") {
                    return Err("SEARCH_PARSE_ARGS Alias for LOAD cannot be `AS`".into());
                }
            }
            let input = match (self.field(path), path) {
                (Some(field), _) => Input::Field(field),
                (None, b"__key") => Input::Key,
                (None, b"__score") if self.loads_score => Input::Score,
                (None, _) => Input::Path(path.into()),
            };
            if (self.names.get(name)).is_none_or(|known| known.origin == Origin::Sortable) {
                self.bind(name, Origin::Loaded, Some(input))?;
            }
        }
        Ok(())
    }

    fn load_all(&mut self) -> Result {
        self.everything = Some(self.unloaded.len());
        self.unloaded.push(Some(Input::Everything));
        let sortables = self
            .names
            .iter()
            .filter(|it| it.1.origin == Origin::Sortable);
        let fields: Vec<_> = sortables.filter_map(|(name, _)| self.field(name)).collect();
        for field in fields {
            if self.comes_with_everything(field) {
                let name = &self.definition.fields[field].name;
                self.bind(name, Origin::Loaded, Some(Input::Field(field)))?;
            }
        }
        Ok(())
    }

    fn arrange(&mut self, arrange: &Arrange) -> Result {
        let mut keys = Vec::new();
        for &(name, descending) in &arrange.keys {
            let unknown =
                || Code::PropNotFound.around("Property `", name, "` not loaded nor in schema");
            let slot = self.read(name, true)?.ok_or_else(unknown)?;
            keys.push((slot, descending));
        }
        self.sort_key = keys.first().map(|key| key.0);
        let later_wins_ties = !self.is_grouped() && keys.last().is_some_and(|key| key.1);
        if self.is_hybrid && keys.is_empty() {
            keys.extend(self.unnamed(Input::Score).map(|slot| (slot, true)));
        }
        let mut end = arrange.offset + arrange.count.unwrap_or(DEFAULT_COUNT);
        if !keys.is_empty() {
            end = end.min(self.max_rows);
        }
        self.gather_step(Gather::Rows(Arrangement {
            keys,
            later_wins_ties,
            offset: arrange.offset,
            end,
        }));
        Ok(())
    }

    fn group(&mut self, group: &Group, seed: u64) -> Result {
        let mut names = indexmap::IndexSet::new();
        let mut add = |name| {
            names
                .insert(name)
                .then_some(())
                .ok_or_else(|| repeated(name))
        };
        let (mut keys, mut reducers) = (Vec::new(), Vec::new());
        for &name in &group.keys {
            let unknown = || Code::PropNotFound.around("No such property `", name, "`");
            keys.push(self.read(name, true)?.ok_or_else(unknown)?);
            add(name)?;
        }
        for reduce in &group.reducers {
            reducers.push(reducer_arguments::parse(reduce, |word| {
                self.property(property_name(word, self.is_hybrid, reduce.function)?, true)
            })?);
            add(&reduce.name)?;
        }
        let grouping = Grouping {
            keys,
            reducers,
            seed,
        };
        self.gather_step(Gather::Groups(grouping, 0));
        self.widths.push(std::mem::take(&mut self.unloaded).len());
        (self.everything, self.sort_key) = (None, None);
        self.names.clear();
        (names.iter()).try_for_each(|name| self.bind(name, Origin::Computed, None).map(drop))
    }
}

pub(super) fn repeated(name: &[u8]) -> Error {
    Code::FieldDup.around("Property `", name, "` specified more than once")
}
