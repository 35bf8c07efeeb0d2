//! Random commands must do to a document, small or large, what they do to the model.

use fastrand::Rng;
use tessera_protocol::Frame;

use super::model::{Entries, Model, random_name};
use super::{check_layout, seeds};
use crate::Settings;
use crate::testing::Keyspace;
use crate::types::json::{Document, RUN_SIZE};
use crate::value::Stored;

struct Trial {
    keyspace: Keyspace,
    model: Model,
    rng: Rng,
    seed: u64,
}

impl Trial {
    fn call(&mut self, name: &str, args: &[&str]) -> Frame {
        let args = ["k"].iter().chain(args).collect();
        self.keyspace.call(format!("json.{name}").as_bytes(), args)
    }

    fn start(&mut self) {
        let size = self.rng.choice([20, 90, 700]).unwrap();
        self.model = Model::random(&mut self.rng, size);
        self.call("set", &["$", &self.model.text()]);
    }

    /// Gives the command that it has run.
    fn step(&mut self) -> String {
        let (rng, model) = (&mut self.rng, &mut self.model);
        let (path, places) = model.random_path(rng);
        let places = Vec::from_iter(places.iter().map(|place| &place[..]));
        let found = Vec::from_iter(places.iter().map(|place| model.at(place).text()));
        let size = rng.choice([1, 1, 4, 200 / (places.len() + 1)]).unwrap();
        let value = Model::random(rng, size);
        let (text, [low, high]) = (value.text(), [rng.usize(..3), rng.usize(..200)]);
        let arrays = |change: &dyn Fn(&mut Entries), model: &mut Model| {
            model.change(&places, &mut |value| {
                if let Model::Array(entries) = value {
                    change(entries);
                }
            });
        };
        let (element, mut path) = ((String::new(), value.clone()), path);
        let selection = format!("[{}]", found.join(","));
        let (read_path, mut count) = (path.clone(), None);
        let (name, args) = match rng.u8(..13) {
            0 if path != "$" => {
                model.change(&places, &mut |old| *old = value.clone());
                ("set", vec![text, "XX".into()])
            }
            1 | 2 if !path.contains(['*', ',', ':', '.', '?']) => {
                let name = random_name(rng);
                path += &format!("['{name}']");
                model.change(&places, &mut |object| match object {
                    Model::Object(members) if members.iter().all(|(own, _)| *own != name) => {
                        members.push((name.clone(), value.clone()));
                    }
                    _ => {}
                });
                ("set", vec![text, "NX".into()])
            }
            3 | 4 if path != "$" => {
                count = Some(model.remove(&places));
                ("del", vec![])
            }
            5 if path != "$" || matches!(value, Model::Object(_)) => {
                for address in Vec::from_iter(places.iter().map(|place| model.address(place))) {
                    if let Some(old) = model.find(&address) {
                        old.merge(&value);
                    }
                }
                if places.is_empty() {
                    ("type", vec![])
                } else {
                    ("merge", vec![text])
                }
            }
            6 => {
                arrays(
                    &|entries| entries.extend([element.clone(), element.clone()]),
                    model,
                );
                ("arrappend", vec![text.clone(), text])
            }
            7 => {
                let fits = |place: &&[usize]| match model.at(place) {
                    Model::Array(entries) => low * 9 <= entries.len(),
                    _ => true,
                };
                if places.iter().all(fits) {
                    arrays(&|entries| entries.insert(low * 9, element.clone()), model);
                }
                ("arrinsert", vec![(low * 9).to_string(), text])
            }
            8 => {
                let pop = |entries: &mut Vec<_>| match entries.len() {
                    0 => {}
                    len => _ = entries.remove(high.min(len - 1)),
                };
                arrays(&pop, model);
                ("arrpop", vec![high.to_string()])
            }
            9 => {
                let trim = |entries: &mut Vec<_>| {
                    entries.truncate(high + 1);
                    entries.drain(..low.min(entries.len()));
                };
                arrays(&trim, model);
                ("arrtrim", vec![low.to_string(), high.to_string()])
            }
            10 => {
                let suffix = "x".repeat(high);
                model.change(&places, &mut |value| {
                    if let Model::Text(text) = value {
                        *text += &suffix;
                    }
                });
                ("strappend", vec![format!("{suffix:?}")])
            }
            _ => {
                model.change(&places, &mut |value| match value {
                    Model::Integer(number) => *number += 1000,
                    Model::Float(number) => *number += 1000.0,
                    _ => {}
                });
                ("numincrby", vec!["1000".into()])
            }
        };
        let (seed, read) = (self.seed, self.call("get", &[&read_path]));
        assert!(
            read == Frame::Bulk(selection.into()),
            "seed {seed}: {read_path}"
        );
        let args = Vec::from_iter([&path].into_iter().chain(&args).map(|arg| &arg[..]));
        let reply = self.call(name, &args);
        assert!(
            count.is_none_or(|count| reply == Frame::Integer(count as i64)),
            "seed {seed}"
        );
        if count.is_some_and(|count| count > 0) && self.model.entries().is_empty() {
            assert_eq!(self.call("get", &[]), Frame::NullBulk);
            self.start();
        }
        format!("seed {seed}: {name} {path}")
    }
}

#[test]
fn commands_do_what_the_model_does() {
    let mut layouts = [0; 2];
    for (seed, rng) in seeds(30) {
        let mut trial = Trial {
            keyspace: Keyspace::new(1, &Settings::default()),
            model: Model::Null,
            rng,
            seed,
        };
        trial.start();
        for _ in 0..60 {
            let command = trial.step();
            let expected = Frame::Bulk(trial.model.text().into());
            assert!(trial.call("get", &[]) == expected, "{command}");
            let entry = trial.keyspace.shards[0].tables.entry(0, b"k").unwrap();
            layouts[usize::from(entry.object().is_some())] += 1;
            if let Ok(stored @ Stored::Object(document)) = entry.typed::<Document>() {
                check_layout(&document.top);
                assert!(stored.root().size() > RUN_SIZE, "{command}");
            }
        }
    }
    assert!(layouts.iter().all(|count| *count > 0), "{layouts:?}");
}
