use std::fs;
use std::path::Path;

use tessera_shard::Victim;

use super::startup::read_arguments;
use super::*;

fn start(args: &[&str], stdin: &str) -> Result<Config, String> {
    let args: Vec<_> = args.iter().map(|arg| arg.as_bytes().to_vec()).collect();
    match read_arguments(&args, stdin.as_bytes()) {
        Ok(Startup::Run(config) | Startup::Check(config)) => Ok(*config),
        Ok(Startup::Print(text)) => Err(text),
        Err(error) => Err(error.to_string()),
    }
}

pub(super) fn load(text: &str) -> Result<Config, String> {
    start(&["-"], text)
}

pub(super) fn get(config: &Config, name: &str) -> String {
    let (_, value) = config.matching([name.as_bytes()].into_iter()).remove(0);
    String::from_utf8(value).unwrap()
}

#[test]
fn names_are_unique_and_defaults_read_back() {
    let mut config = Config::default();
    for setting in table::settings().filter(|setting| setting.name != "dir") {
        let default = setting.get(&config);
        assert_eq!(
            setting.set(&mut config, &default),
            Ok(()),
            "{}",
            setting.name
        );
        assert_eq!(setting.get(&config), default, "{}", setting.name);
        for name in setting.names() {
            assert!(std::ptr::eq(
                table::find(name.as_bytes()).unwrap().0,
                setting
            ));
        }
    }
}

#[test]
fn flags_override_the_file() {
    let flags = [
        "-",
        "--port",
        "7001",
        "--bind",
        "::1",
        "-10.0.0.1",
        "--save",
        "--hz 9000",
        "--requirepass",
        "--a b",
    ];
    let config = start(
        &flags,
        "port 7000\nmaxmemory 2GB\nmaxmemory-policy allkeys-lrm",
    )
    .unwrap();
    assert_eq!((config.port, config.hz), (7001, 500));
    assert_eq!(config.bind, ["::1", "-10.0.0.1"]);
    assert_eq!(config.requirepass, b"--a b");
    assert_eq!(config.maxmemory, MaxMemory::Bytes(2 << 30));
    let victim = config.keyspace.maxmemory_policy.victim;
    assert_eq!(victim, Victim::LeastRecentlyModified);
}

#[test]
fn untidy_files_read_like_clean_ones() {
    let clean = load("port 7000\nprotected-mode no\nloglevel warning\n").unwrap();
    assert_eq!(clean.log_level(), LevelFilter::WARN);
    for untidy in [
        "\u{feff}PORT\t7000 \r\n\r\n  # it's a comment\r\n\tProtected-Mode \"NO\"\r\nloglevel Warning",
        "# old line ends\rport 7000\rprotected-mode no\rloglevel warning\r",
    ] {
        assert_eq!(load(untidy).unwrap(), clean);
    }
}

#[test]
fn a_bad_line_is_reported_with_its_place_and_cause() {
    for (line, cause) in [
        ("port 65536", "port: argument must be between 0 and 65535"),
        ("shards 65", "shards: argument must be between 0 and 64"),
        (
            "maxmemory 1.5gb",
            "maxmemory: argument must be a memory value",
        ),
        (
            "maxmemory 99999999999gb",
            "maxmemory: argument must be a memory value",
        ),
        ("maxmemory 101%", "maxmemory: percentage argument must be"),
        ("maxmemory -1%", "maxmemory: percentage argument must be"),
        ("maxmemory 7.5%", "maxmemory: argument must be a memory"),
        ("maxmemory %", "maxmemory: argument must be a memory"),
        ("port", "port: a value is missing"),
        ("port 1 # one", "port: a comment needs a line of its own"),
        ("bind a,b", "bind: argument must be addresses"),
        ("prot 1", "unknown or unsupported setting 'prot'"),
        ("save 60", "save: Invalid save parameters"),
        ("import-mode yes", "import-mode: only \"no\" is supported"),
        ("appenddirname \"\"", "appenddirname: it can't be empty"),
        (
            "loadmodule /lib/redisgraph.so",
            "loadmodule: Tessera does not have the module '/lib/redisgraph.so'",
        ),
        (
            "loadmodule redisbloom.so ERROR_RATE",
            "loadmodule: RedisBloom takes",
        ),
        ("loadmodule rejson.so a b", "loadmodule: RedisJSON takes no"),
        (
            "loadmodule redisearch.so NOGC 1",
            "loadmodule: argument 2 is not an option",
        ),
        (
            "loadmodule redisearch.so TIMEOUT",
            "loadmodule: search-timeout: SEARCH_PARSE_ARGS",
        ),
        ("dir /dev/null", "dir: Not a directory"),
        (
            "include /dev/zero",
            "can't read /dev/zero: it is larger than 16 MiB",
        ),
        ("p\0o\0", "the line has a zero byte"),
    ] {
        let error = load(&format!("# first\r\n\r\n{line}\r\n")).unwrap_err();
        assert!(
            error.starts_with(&format!("standard input:3: {cause}")),
            "{error}"
        );
    }
}

#[test]
fn errors_never_repeat_a_password() {
    let lines = [
        "requirepass \"secret",
        "requirepass secret secret",
        "requirepass=secret x",
        "requirpass=secret x",
        "mastrauth secret",
        "secret",
    ];
    for line in lines {
        assert!(!load(line).unwrap_err().contains("secret"), "{line}");
        let flag = format!("--{line}");
        assert!(
            !start(&[&flag], "").unwrap_err().contains("secret"),
            "{flag}"
        );
    }
}

#[test]
fn includes_follow_dir_expand_wildcards_and_cannot_loop() {
    let dir = std::env::temp_dir().join(format!("tessera-includes-{}", std::process::id()));
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("1.conf"), "port 1\nhz 1").unwrap();
    fs::write(dir.join("2.conf"), "port 2").unwrap();
    fs::write(dir.join("loop"), "\ninclude loop").unwrap();
    let include = |name| start(&["--dir", dir.to_str().unwrap(), "--include", name], "");
    let (config, looped) = (include("*.conf").unwrap(), include("loop").unwrap_err());
    fs::remove_dir_all(&dir).unwrap();
    assert_eq!((config.port, config.hz), (2, 1));
    assert!(
        looped.contains("loop:2: include: more than 16 levels"),
        "{looped}"
    );
}

#[test]
fn a_wildcard_may_be_in_any_part_of_an_include_and_may_match_nothing() {
    let dir = std::env::temp_dir().join(format!("tessera-[wild]-{}", std::process::id()));
    for folder in ["a", "b/folder.conf", "empty"] {
        fs::create_dir_all(dir.join(folder)).unwrap();
    }
    fs::write(dir.join("a/x.conf"), "port 1\nhz 1").unwrap();
    fs::write(dir.join("b/x.conf"), "port 2").unwrap();
    fs::write(dir.join("file"), "").unwrap();
    let patterns = [
        "*/x.conf",
        "?/*.conf",
        "missing/*.conf",
        "file/*",
        "a/x.conf",
        "missing/x.conf",
    ];
    let outcomes = patterns.map(|pattern| {
        let config = start(&["--dir", dir.to_str().unwrap(), "--include", pattern], "");
        config.ok().map(|config| (config.port, config.hz))
    });
    fs::remove_dir_all(&dir).unwrap();
    let (both, none) = (Some((2, 1)), Some((6379, 10)));
    assert_eq!(outcomes, [both, both, none, none, Some((1, 1)), None]);
}

#[test]
fn what_a_cluster_would_have_to_obey_is_refused_only_there() {
    for (name, value) in [
        ("cluster-databases", "4"),
        ("cluster-announce-client-port", "7000"),
        ("shutdown-on-sigterm", "safe failover"),
    ] {
        assert_eq!(get(&load(&format!("{name} {value}")).unwrap(), name), value);
        let error = load(&format!("{name} {value}\ncluster-enabled yes")).unwrap_err();
        assert!(error.starts_with(&format!("{name}: ")), "{error}");
        let node = load("cluster-enabled yes\ncluster-databases 1\nshutdown-on-sigint failover");
        let change = [(name.as_bytes(), value.as_bytes())];
        assert!(
            node.unwrap()
                .with_changes(change.into_iter(), false)
                .is_err()
        );
    }
}

#[test]
fn redisbloom_is_built_in() {
    let config = load("loadmodule ./modules/redisbloom.so initial_size 400").unwrap();
    assert_eq!(get(&config, "bf-initial-size"), "400");
}

#[test]
fn redisjson_and_redistimeseries_are_built_in() {
    let config = load("loadmodule redistimeseries.so RETENTION_POLICY 20").unwrap();
    assert_eq!(get(&config, "ts-retention-policy"), "20");
    assert!(load("loadmodule /usr/lib/redis/modules/rejson.so").is_ok());
}

#[test]
fn redisearch_is_built_in_and_a_settings_own_line_wins() {
    let config = load(
        "search-timeout 70\nloadmodule ./modules/redisearch/redisearch.so \
         NOGC timeout 5 DEFAULT_DIALECT 2 MAXSEARCHRESULTS -1 PARTIAL_INDEXED_DOCS 1 MT_MODE MT_MODE_FULL",
    )
    .unwrap();
    let search = &config.keyspace.search;
    assert_eq!((search.timeout_ms, search.dialect), (70, 2));
    assert_eq!(get(&config, "search-max-search-results"), "2147483648");
    let ignored = ["MT_MODE", "search-no-gc", "search-partial-indexed-docs"];
    assert!(config.inert.keys().copied().eq(ignored));
}

#[test]
fn event_letters_print_as_in_redis() {
    for (given, printed) in [
        ("AKEmnocaSTIV", "AKEmSTIV"),
        ("g$lshzxetda", "A"),
        ("VITSEKmacondtezhsl$g", "g$lshzetdanocKEmSTIV"),
    ] {
        let config = start(&["--notify-keyspace-events", given], "").unwrap();
        assert_eq!(get(&config, "notify-keyspace-events"), printed);
    }
}

#[test]
fn output_limits_change_only_the_classes_named() {
    let config = load("client-output-buffer-limit Replica 1kb 1k 5").unwrap();
    assert_eq!(
        get(&config, "client-output-buffer-limit"),
        "normal 0 0 0 slave 1024 1000 5 pubsub 33554432 8388608 60"
    );
}

#[test]
fn help_and_version_print_instead_of_starting() {
    let help = start(&["--port", "1", "--help"], "").unwrap_err();
    assert!(help.lines().count() <= 40 && help.lines().all(|line| line.len() <= 100));
    for line in help.lines().filter(|line| line.starts_with("  --")) {
        let example = line[2..]
            .split("   ")
            .next()
            .unwrap()
            .replace("PORT", "1")
            .replace("PATH", ".");
        start(&Vec::from_iter(example.split(' ')), "").unwrap();
    }
    for topic in ["general", "ALL", "shards"] {
        let help = start(&["-h", topic], "").unwrap_err();
        assert!(help.contains("--shards <0 to 64> (default: 0)"), "{help}");
    }
    let help = start(&["-h", "io-threads"], "").unwrap_err();
    assert!(help.contains("It has no effect."), "{help}");
    let version = start(&["-v"], "").unwrap_err();
    let words: Vec<_> = version.split(' ').take(3).collect();
    assert_eq!(
        words,
        ["tessera-server", env!("CARGO_PKG_VERSION"), "v=8.8.0"]
    );
}

#[test]
fn a_misspelt_name_gets_a_suggestion() {
    for (args, file, meant) in [
        ("--maxmemroy 1gb", "", Some("--maxmemory")),
        ("--max-memory=1gb", "", Some("--maxmemory")),
        ("-port 1", "", Some("--port")),
        ("--hlep", "", Some("--help")),
        ("--check", "", Some("--check-config")),
        ("--help persistance", "", Some("persistence")),
        (
            "-",
            "MAXMEMORY_POLICY allkeys-lru\r\n",
            Some("maxmemory-policy"),
        ),
        ("-", "appendonyl yes", Some("appendonly")),
        ("-", "inculde other.conf", Some("include")),
        ("-", "--port 1", Some("port")),
        ("-", "colour blue", None),
        ("-", "\u{20ac} 1", None),
    ] {
        let error = start(&Vec::from_iter(args.split(' ')), file).unwrap_err();
        let found = (error.split_once("did you mean '")).map(|(_, it)| it.trim_end_matches("'?"));
        assert_eq!(found, meant, "{error}");
    }
}

#[test]
fn the_example_files_load() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../configs");
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let examples: Vec<_> = paths.filter(|path| path.is_file()).collect();
    assert!(!examples.is_empty());
    for path in examples {
        let config = start(&[path.to_str().unwrap()], "").unwrap();
        assert_eq!(config.file, Some(path));
    }
}
