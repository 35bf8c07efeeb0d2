use tessera_shard::OwnedArgs;

use super::*;
use crate::command::registry;

const RULES: &str = "on off nopass resetpass >a >b <a reset +@all -@all +@read -@read +@slow -@write \
    +get -get +set -set +config -config +config|get -config|set +select|1 -select +module -cluster|info \
    ~* ~a* %R~b* %W~b* %W~* resetkeys &* &a* resetchannels (+set ~c) (&b +publish) clearselectors";
const REQUESTS: &str = "get a,get b,set b 1,set c 1 get,config get x,config set x y,select 1,select 2,\
    publish a x,publish b x,psubscribe a*,copy a b";

fn verdicts(user: &User) -> Vec<Option<Reason>> {
    let verdict = |request: &str| {
        let words: OwnedArgs = request.split(' ').collect();
        let (entry, mut args) = (registry().resolve(words.args()).unwrap(), words.args());
        args.split_off(entry.command.words);
        user.check(entry, args).err().map(|denial| denial.reason)
    };
    REQUESTS.split(',').map(verdict).collect()
}

#[test]
fn a_saved_user_loads_as_the_same_user() {
    crate::commands::register();
    let (mut rng, rules) = (
        fastrand::Rng::with_seed(8),
        Vec::from_iter(RULES.split(' ')),
    );
    let access = Access::new(b"");
    for _ in 0..2000 {
        let at = rng.usize(..rules.len());
        let chosen = Vec::from_iter(
            rules[at..]
                .iter()
                .take(rng.usize(1..3))
                .map(|rule| rule.as_bytes()),
        );
        let before = access.user(b"u").map(|user| user.line());
        if access.set_user(b"u", &chosen, rng.bool()).is_err() {
            assert_eq!(access.user(b"u").map(|user| user.line()), before);
            continue;
        }
        let user = access.user(b"u").unwrap();
        let loaded = &file::parse(&user.line(), "", false).unwrap()[&b"u"[..]];
        assert_eq!(
            (loaded.line(), verdicts(loaded)),
            (user.line(), verdicts(&user))
        );
        assert!(!user.is_unrestricted || verdicts(&user).iter().all(Option::is_none));
    }
}

#[test]
fn errors_repeat_no_password() {
    crate::commands::register();
    for rule in [
        "<secret",
        "#secret",
        "!secret",
        "(>secret)",
        "(+get >a secret)",
        "(>secret",
    ] {
        let error = Access::new(b"")
            .set_user(b"u", &[rule.as_bytes()], false)
            .unwrap_err();
        assert!(
            !error
                .reply()
                .text("")
                .escape_ascii()
                .to_string()
                .contains("secret"),
            "{rule}"
        );
    }
    for line in [
        "user u secret",
        "secret",
        "user u on <secret",
        "user u (+nosuch >secret)",
    ] {
        let error = file::parse(line.as_bytes(), "file", false).err().unwrap();
        assert!(
            error.starts_with("file:1") && !error.contains("secret"),
            "{error}"
        );
    }
}

#[test]
fn a_rule_that_would_end_its_selector_in_a_file_is_refused() {
    crate::commands::register();
    let set = |rule: &str| Access::new(b"").set_user(b"u", &[rule.as_bytes()], false);
    assert!(set("(~a(b) +get)").is_err());
    assert!(set("(~a(b)c +get)").is_ok() && set("~a(b)").is_ok());
}

#[test]
fn valkeys_rule_for_all_databases_loads_and_a_narrower_one_is_refused() {
    crate::commands::register();
    let load = |rules: &str| file::parse(format!("user u {rules}").as_bytes(), "file", false);
    let line = |rules| load(rules).unwrap()[&b"u"[..]].line();
    assert_eq!(
        line("on ~* alldbs +@all (ALLDBS +get)"),
        line("on ~* +@all (+get)")
    );
    for rules in ["db=0,1", "resetdbs", "alldbs (DB=2 +get)"] {
        let error = load(rules).err().unwrap();
        assert!(
            error.contains("'db=' and 'resetdbs' are not supported"),
            "{error}"
        );
    }
}
