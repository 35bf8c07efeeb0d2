use crate::support::server::Program;
use crate::support::transcript::{SELECTION, Transcript, check_all};

fn replayable() -> Vec<Transcript> {
    let mut transcripts = Transcript::selected();
    transcripts.retain(|transcript| !transcript.tessera_only);
    assert!(
        !transcripts.is_empty(),
        "every selected transcript is marked @tessera-only"
    );
    transcripts
}

#[test]
fn replay() {
    check_all(&replayable(), Program::Redis);
}

#[test]
#[ignore = "a tool: it rewrites the selected transcripts"]
fn record() {
    assert!(
        std::env::var_os(SELECTION).is_some(),
        "name the transcripts in {SELECTION}"
    );
    replayable().iter().for_each(Transcript::record);
}
