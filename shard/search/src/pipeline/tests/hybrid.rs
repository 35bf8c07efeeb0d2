use super::*;

/// The text query finds documents 2 and 0, and the vectors lie at 0, 1, 3 and 9.
pub(super) fn run(rest: &str) -> String {
    let (index, all) = (create(SCHEMA).unwrap(), shop());
    let hits = |values: &[(usize, f64)]| -> Vec<_> {
        let hit = |&(key, value)| Hit {
            key,
            order: key as Order,
            value,
        };
        values.iter().map(hit).collect()
    };
    let rows = with_words(&format!("SEARCH tea VSIM @v $q {rest}"), |words| {
        let request = Hybrid::parse(words, &SearchSettings::default())?;
        let metric = request.vector_field(&index)?.1.metric;
        let plan = request.plan(&index, 0)?;
        let texts = hits(&[(0, 1.0), (2, 4.0)]);
        let vectors = hits(&[(3, 9.0), (1, 1.0), (0, 0.0), (2, 3.0)]);
        let mut partial = Partial::default();
        let fused = request.fuser().fuse(metric, texts, vectors);
        let load = |at: usize, input: &Input| {
            (fused[at].input(input)).or_else(|| match input {
                Input::Yield(_) => None,
                _ => load(&index, &all, fused[at].key, input),
            })
        };
        for (at, document) in fused.iter().enumerate() {
            partial.push(&plan, document.order, at as u64, |_, input| load(at, input));
        }
        partial.complete(&plan, |at, _, input| load(at as usize, input));
        plan.finish([partial], &mut || false)
    });
    match rows {
        Ok(rows) => (written(|reply| rows.write_hybrid(1.5, reply)))
            .replace("[total_results ", "")
            .replace(" warnings [] execution_time 1.5]", ""),
        Err(error) => format!("{error:?}"),
    }
}

#[test]
fn fusion_and_steps() {
    check(
        "COMBINE RRF 4 CONSTANT 0 WINDOW 2
        :3 results [[__key k0 __score 1.5] [__key k2 __score 1] [__key k1 __score 0.5]]
        KNN 2 K 2 YIELD_SCORE_AS s COMBINE LINEAR 6 ALPHA 1 BETA 2 YIELD_SCORE_AS all LIMIT 0 2
        :3 results [[__key k2 all 4] [__key k0 s 1 all 3]]
        SORTBY 2 @n ASC LIMIT 0 1 LOAD 1 @x
        :4 results [[x 4 n 1]]
        GROUPBY 1 @who REDUCE COUNT 0 AS k
        :2 results [[who eve k 2] [who dan k 2]]
        KNN 2 K 1 NOSORT LOAD 1 @__key
        :2 results [[__key k0] [__key k2]]
        LOAD 1 n
        SEARCH_PARSE_ARGS Missing prefix: name requires \\'@\\' prefix, JSON path require \\'$\\' prefix, got: n in LOAD
        KNN 2 EF_RUNTIME 5
        SEARCH_PARSE_ARGS Missing required argument K
        RANGE 4 RADIUS 1 RADIUS 2
        SEARCH_PARAM_DUP Duplicate RADIUS argument
        FILTER 3 @n:[1] POLICY SOON
        SEARCH_PARSE_ARGS POLICY: Invalid value for argument
        LIMIT 0 1 LIMIT 0 2
        SEARCH_PARSE_ARGS LIMIT: Argument specified multiple times
        COMBINE RRF 2 WINDOW 0
        SEARCH_PARSE_ARGS WINDOW: Value below minimum
        COMBINE LINEAR 2 BETA 1
        SEARCH_SYNTAX Missing value for ALPHA",
        run,
    );
}
