//! What ACL rules let a user do with an index.

use super::*;

const NOPERM: &str = "NOPERM User does not have the required permissions to query the index";

/// The index `docs` has one document, and the alias `current`.
fn login(rules: &str) -> (Server, Client) {
    let (server, mut client) = start(&[]);
    client.pipeline([CREATE, &write(1), "FT.ALIASADD current docs"]);
    client.check(&format!("ACL SETUSER user on nopass {rules}"), "OK");
    client.check("AUTH user any", "OK");
    (server, client)
}

#[track_caller]
fn assert_refused(client: &mut Client, line: &str) {
    client.check(line, &format!("(error) {NOPERM}"));
}

#[test]
fn a_user_needs_every_key_that_an_index_could_have() {
    let (server, mut client) = login("+@all");
    let mut admin = server.connect();
    for (rules, is_allowed) in [
        ("~doc:*", true),
        ("%R~do*", true),
        ("(+ft.search ~doc:*)", true),
        ("~doc:1", false),
        ("~doc:1*", false),
        ("~doc:?", false),
        ("%W~doc:*", false),
        ("(+get ~doc:*)", false),
    ] {
        admin.check(
            &format!("ACL SETUSER user resetkeys clearselectors {rules}"),
            "OK",
        );
        match is_allowed {
            true => client.check("FT.SEARCH current all NOCONTENT", r#"[1, "doc:1"]"#),
            false => assert_refused(&mut client, "FT.SEARCH current all NOCONTENT"),
        }
    }
}

#[test]
fn no_command_shows_or_changes_the_index_of_other_keys() {
    let (server, mut client) = login("+@all ~own:*");
    for line in [
        "FT.AGGREGATE docs * LOAD *",
        "FT.HYBRID docs SEARCH all VSIM @v $v",
        "FT.PROFILE docs SEARCH QUERY all",
        "FT.EXPLAIN docs all",
        "FT.TAGVALS docs text",
        "FT.INFO docs",
        "FT.MGET docs doc:1",
        "FT.SPELLCHECK docs al",
        "FT.SYNDUMP docs",
        "FT.CURSOR READ docs 1",
        "FT.ALTER docs SCHEMA ADD more TAG",
        "FT.ALIASADD mine docs",
        "FT.ALIASDEL current",
        "FT.DROPINDEX docs",
    ] {
        assert_refused(&mut client, line);
    }
    client.check("FT.CREATE everything SCHEMA text TEXT", "OK");
    assert_refused(&mut client, "FT.SEARCH everything all");
    client.check("FT.CREATE own PREFIX 1 own: SCHEMA text TEXT", "OK");
    assert_refused(&mut client, "FT.ALIASUPDATE current own");
    client.check("FT.SEARCH own all", "[0]");
    server
        .connect()
        .check("FT.SEARCH current all NOCONTENT", r#"[1, "doc:1"]"#);
}

#[test]
fn transactions_and_scripts_are_checked_as_they_run() {
    let (server, mut client) = login("+@all ~own:*");
    client.check("FT.CREATE own PREFIX 1 own: SCHEMA text TEXT", "OK");
    client.check("FT.ALIASADD moving own", "OK");
    client.pipeline(["MULTI", "FT.SEARCH own all", "FT.SEARCH moving all"]);
    server.connect().check("FT.ALIASUPDATE moving docs", "OK");
    client.check("EXEC", &format!(r#"[[0], (error) "{NOPERM}"]"#));
    let script = r#"EVAL "return redis.pcall('FT.SEARCH', ARGV[1], 'all')" 0"#;
    client.check(&format!("{script} own"), "[0]");
    client.check(
        &format!("{script} docs"),
        &format!("(error) ...{NOPERM}..."),
    );
}

#[test]
fn deleting_documents_needs_the_right_to_write_them() {
    let (server, mut client) = login("+@all %R~doc:*");
    assert_refused(&mut client, "FT.DROPINDEX docs DD");
    assert_refused(&mut client, "FT.DROP docs");
    client.check("FT.DEL docs doc:1", "(error) NOPERM ...");
    let temporary = "FT.CREATE brief PREFIX 1 doc: TEMPORARY 3600 SCHEMA n NUMERIC";
    assert_refused(&mut client, temporary);
    let mut admin = server.connect();
    admin.check(temporary, "OK");
    assert_refused(&mut client, "FT.DROPINDEX brief");
    client.check("FT.DROPINDEX docs", "OK");
    client.check("EXISTS doc:1", "1");

    admin.check("ACL SETUSER user ~doc:*", "OK");
    client.check("FT.DROPINDEX brief", "OK");
    client.check("EXISTS doc:1", "0");
}

#[test]
fn a_user_who_may_not_write_can_only_query() {
    let (_server, mut client) = login("+@all -@write -@admin ~*");
    client.check("FT.SEARCH docs all NOCONTENT", r#"[1, "doc:1"]"#);
    for line in [
        "FT.CREATE brief TEMPORARY 1 SCHEMA n NUMERIC",
        "FT.DROPINDEX docs DD",
        "FT.CONFIG SET TIMEOUT 1",
    ] {
        client.check(
            line,
            "(error) NOPERM User user has no permissions to run ...",
        );
    }
}
