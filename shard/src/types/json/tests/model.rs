//! Documents and paths, done the naive way.

use fastrand::Rng;

/// An array is an object whose names are ignored.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Model {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Array(Entries),
    Object(Entries),
}

pub(super) type Entries = Vec<(String, Model)>;
pub(super) type Place = Vec<usize>;

pub(super) fn random_name(rng: &mut Rng) -> String {
    match rng.u16(..600) {
        0 => "long".repeat(300),
        1..300 => rng.choice(["a", "b", "c", "é"]).unwrap().into(),
        _ => format!("m{}", rng.u16(..)),
    }
}

impl Model {
    /// It has about `size` values.
    pub(super) fn random(rng: &mut Rng, size: usize) -> Self {
        if size <= 1 {
            let letters = ['a', 'b', '1', ' ', '"', '\\', '\n', '\u{1f}', 'é', '🚢'];
            let len = if rng.u8(..) == 0 { 1500 } else { 20 };
            return match rng.u8(..12) {
                0 => Self::Null,
                1 => Self::Bool(rng.bool()),
                2..5 => Self::Integer(rng.i64(..) >> rng.u8(8..64)),
                5..7 => {
                    Self::Float(f64::from(rng.i16(..)) / rng.choice([1.0, 8.0, 100.0]).unwrap())
                }
                7 => Self::Array(Vec::new()),
                8 => Self::Object(Vec::new()),
                _ => Self::Text(
                    (0..rng.usize(..len))
                        .flat_map(|_| rng.choice(letters))
                        .collect(),
                ),
            };
        }
        let (mut entries, mut left) = (Entries::new(), size - 1);
        let most = rng.choice([1, 6, size / 2 + 1]).unwrap();
        while left > 0 {
            let (part, name) = (rng.usize(1..=most.min(left)), random_name(rng));
            if entries.iter().all(|(own, _)| *own != name) {
                entries.push((name, Self::random(rng, part)));
            }
            left -= part;
        }
        if rng.bool() {
            Self::Array(entries)
        } else {
            Self::Object(entries)
        }
    }

    pub(super) fn text(&self) -> String {
        let quoted = |text: &str| format!("{text:?}").replace("u{1f}", "u001f");
        let joined = |each: &dyn Fn(&str, String) -> String| {
            let entries = self.entries().iter();
            Vec::from_iter(entries.map(|(name, value)| each(name, value.text()))).join(",")
        };
        match self {
            Self::Null => "null".into(),
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Text(text) => quoted(text),
            Self::Array(_) => format!("[{}]", joined(&|_, value| value)),
            Self::Object(_) => {
                format!("{{{}}}", joined(&|name, value| quoted(name) + ":" + &value))
            }
        }
    }

    pub(super) fn entries(&self) -> &[(String, Self)] {
        match self {
            Self::Array(entries) | Self::Object(entries) => entries,
            _ => &[],
        }
    }

    pub(super) fn at(&self, place: &[usize]) -> &Self {
        place.iter().fold(self, |value, at| &value.entries()[*at].1)
    }

    /// The names and indexes that lead to a place.
    pub(super) fn address(&self, place: &[usize]) -> Vec<String> {
        let step = |(depth, at): (usize, &usize)| match self.at(&place[..depth]) {
            Self::Object(members) => members[*at].0.clone(),
            _ => at.to_string(),
        };
        place.iter().enumerate().map(step).collect()
    }

    pub(super) fn find(&mut self, address: &[String]) -> Option<&mut Self> {
        address.iter().try_fold(self, |value, step| {
            let entry = match value {
                Self::Object(members) => members.iter_mut().find(|(name, _)| name == step),
                Self::Array(elements) => elements.get_mut(step.parse::<usize>().ok()?),
                _ => None,
            };
            entry.map(|(_, value)| value)
        })
    }

    /// Changes the values at some places, each after those inside it.
    pub(super) fn change(&mut self, places: &[&[usize]], change: &mut impl FnMut(&mut Self)) {
        if let Self::Array(entries) | Self::Object(entries) = self {
            let mut inside = vec![Vec::new(); entries.len()];
            for (first, rest) in places.iter().flat_map(|place| place.split_first()) {
                inside[*first].push(rest);
            }
            for ((_, value), places) in entries.iter_mut().zip(inside) {
                if !places.is_empty() {
                    value.change(&places, change);
                }
            }
        }
        (places.iter().filter(|place| place.is_empty())).for_each(|_| change(self));
    }

    /// Removes the values at some places, and tells how many of those were inside no other.
    pub(super) fn remove(&mut self, places: &[&[usize]]) -> usize {
        let (mut count, mut names) = (0, Vec::new());
        for at in (0..self.entries().len()).rev() {
            let inside = Vec::from_iter(places.iter().flat_map(|it| it.strip_prefix(&[at])));
            let goes = inside.iter().any(|rest| rest.is_empty());
            match self {
                _ if inside.is_empty() => {}
                Self::Array(entries) if goes => _ = entries.remove(at),
                Self::Object(entries) if goes => names.push(entries[at].0.clone()),
                Self::Array(entries) | Self::Object(entries) => {
                    count += entries[at].1.remove(&inside)
                }
                _ => unreachable!(),
            }
            count += usize::from(goes);
        }
        names.sort();
        if let Self::Object(members) = self {
            for name in names {
                members.swap_remove(members.iter().position(|it| it.0 == name).unwrap());
            }
        }
        count
    }

    pub(super) fn merge(&mut self, patch: &Self) {
        let Self::Object(changes) = patch else {
            return *self = patch.clone();
        };
        let mut members = match self {
            Self::Object(members) => std::mem::take(members),
            _ => Vec::new(),
        };
        for (name, change) in changes {
            let at = members
                .iter()
                .position(|(own, _)| own == name)
                .unwrap_or_else(|| {
                    members.push((name.clone(), Self::Null));
                    members.len() - 1
                });
            match change {
                Self::Null => _ = members.swap_remove(at),
                _ => members[at].1.merge(change),
            }
        }
        *self = Self::Object(members);
    }

    /// A path that mostly selects something, and the places that it selects.
    pub(super) fn random_path(&self, rng: &mut Rng) -> (String, Vec<Place>) {
        let (mut text, mut places) = (String::from("$"), vec![Place::new()]);
        while rng.u8(..4) > 0 && text.len() < 40 {
            let example = rng.choice(&places).map(|place| self.at(place));
            let Some(example) = example.filter(|value| !value.entries().is_empty()) else {
                break;
            };
            if rng.u8(..16) == 0 {
                text += "..";
                places = places
                    .iter()
                    .flat_map(|place| self.all_from(place))
                    .collect();
            }
            let (segment, choose) = example.random_segment(rng);
            text += &format!("[{segment}]");
            let children = |place: &Place| {
                let chosen = choose(self.at(place)).into_iter();
                Vec::from_iter(chosen.map(|at| [&place[..], &[at]].concat()))
            };
            places = places.iter().flat_map(children).collect();
        }
        (text, places)
    }

    fn all_from(&self, place: &Place) -> Vec<Place> {
        let children = (0..self.at(place).entries().len()).map(|at| [&place[..], &[at]].concat());
        let inside = children.flat_map(|child| self.all_from(&child));
        [place.clone()].into_iter().chain(inside).collect()
    }

    fn random_segment(&self, rng: &mut Rng) -> (String, Chooser) {
        let (len, count) = (
            self.entries().len() as i64,
            1 + usize::from(rng.u8(..8) == 0),
        );
        let resolve = |index: i64, value: &Self| match value {
            Self::Array(entries) if index < 0 => index + entries.len() as i64,
            Self::Array(_) => index,
            _ => -1,
        };
        let those = |test: Test| -> Chooser {
            Box::new(move |value| {
                (0..value.entries().len())
                    .filter(|at| test(*at, value))
                    .collect()
            })
        };
        match (rng.u8(..12), self) {
            (0, _) => ("*".into(), those(Box::new(|_, _| true))),
            (1, _) => {
                let test = |at: usize, value: &Self| match &value.entries()[at].1 {
                    Self::Integer(number) => *number > 0,
                    Self::Float(number) => *number > 0.0,
                    Self::Object(members) => members.iter().any(|(name, _)| name == "a"),
                    _ => false,
                };
                ("?(@>0||@.a)".into(), those(Box::new(test)))
            }
            (2, Self::Array(_)) => {
                let (start, end, step) = (rng.i64(-len..len), rng.i64(-len..=len), rng.i64(1..4));
                let test = move |at: usize, value: &Self| {
                    let range = resolve(start, value).max(0)..resolve(end, value);
                    range.contains(&(at as i64)) && (at as i64 - range.start) % step == 0
                };
                (format!("{start}:{end}:{step}"), those(Box::new(test)))
            }
            (_, Self::Array(_)) => {
                let indexes = Vec::from_iter((0..count).map(|_| rng.i64(-len - 1..=len)));
                let text = format!("{indexes:?}").replace(['[', ']'], "");
                let choose = move |value: &Self| {
                    let places = indexes
                        .iter()
                        .flat_map(|it| usize::try_from(resolve(*it, value)));
                    places.filter(|at| *at < value.entries().len()).collect()
                };
                (text, Box::new(choose))
            }
            _ => {
                let name = |_| rng.choice(self.entries()).unwrap().0.clone();
                let names = Vec::from_iter((0..count).map(name));
                let text = format!("{names:?}").replace(['[', ']'], "");
                let choose = move |value: &Self| match value {
                    Self::Object(members) => (names.iter())
                        .flat_map(|name| members.iter().position(|(own, _)| own == name))
                        .collect(),
                    _ => Vec::new(),
                };
                (text, Box::new(choose))
            }
        }
    }
}

/// Whether a segment selects a place in a value.
type Test = Box<dyn Fn(usize, &Model) -> bool>;
/// Gives the places that a segment selects in a value.
type Chooser = Box<dyn Fn(&Model) -> Vec<usize>>;
