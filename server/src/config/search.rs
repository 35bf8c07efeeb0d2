//! The `search-*` settings, which come from the table of FT.CONFIG's options.

use std::sync::LazyLock;

use tessera_search::settings::{Kind, OPTIONS, SearchOption};
use tessera_search::words::Words;

use super::Config;
use super::setting::{Binding, Setting, Syntax};

pub(super) static SETTINGS: LazyLock<Vec<Setting>> =
    LazyLock::new(|| OPTIONS.iter().filter_map(setting).collect());

fn setting(option: &'static SearchOption) -> Option<Setting> {
    let syntax = match option.kind {
        Kind::Integer(min, max) => Syntax::Integer(min, max),
        Kind::Flag => Syntax::Flag,
        Kind::Choice(words) => Syntax::Choice(words),
        Kind::Text => Syntax::Text("text"),
    };
    let default = option.default;
    let binding = option
        .apply
        .map_or(Binding::Inert { default }, |_| Binding::Search(option));
    let setting = Setting::new(option.setting?, syntax, binding, option.about);
    Some(if option.immutable {
        setting.fixed()
    } else {
        setting
    })
}

impl Config {
    fn given(&self, option: &SearchOption) -> Option<&Vec<u8>> {
        (self.search.get(option.key())).or_else(|| self.inert.get(option.key()))
    }

    pub(crate) fn search_option(&self, option: &SearchOption) -> String {
        (self.given(option)).map_or(option.default.into(), |text| {
            String::from_utf8_lossy(text).into()
        })
    }

    /// Takes a value that is valid for the option.
    pub(crate) fn set_search_option(&mut self, option: &SearchOption, value: Vec<u8>) {
        let given = match option.apply {
            Some(apply) => {
                apply(&mut self.keyspace.search, &String::from_utf8_lossy(&value));
                &mut self.search
            }
            None => &mut self.inert,
        };
        given.insert(option.key(), value);
    }

    /// Obeys the arguments of `loadmodule`. As in Redis, a setting's own line wins, wherever that stands.
    pub(super) fn read_search_arguments(&mut self, arguments: &[Vec<u8>]) -> Result<(), String> {
        let arguments = Vec::from_iter(arguments.iter().map(Vec::as_slice));
        let (mut words, before) = (Words::new(&arguments), self.clone());
        while !words.is_empty() {
            let (option, value) =
                SearchOption::read_argument(&mut words).map_err(|error| format!("{error:?}"))?;
            if before.given(option).is_none() {
                self.set_search_option(option, value.into());
            }
        }
        Ok(())
    }
}
