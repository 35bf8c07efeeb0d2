use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use tessera_vectors::{
    Element, Found, Graph, Limits, Links, MalformedLinks, Metric, Node, Reader, Space, Vector,
};

const DIMENSION: usize = 16;

fn empty(m: usize) -> Graph {
    let space = Space::new(Element::Int8, Metric::L2, DIMENSION).unwrap();
    Graph::new(space, m, |bytes| bytes)
}

/// The vector that a label stands for.
fn vector(label: u64) -> Vector<'static> {
    let mut bytes = vec![0; DIMENSION];
    Rng::with_seed(label).fill(&mut bytes);
    let bytes = bytes.into();
    Vector { bytes, scale: 1.0 }
}

fn insert(graph: &Graph, label: u64) -> Node {
    let random = Rng::with_seed(!label).u64(..);
    graph
        .insert(&vector(label), [label, 0], 100, random)
        .unwrap()
}

fn filled(m: usize, len: u64) -> Graph {
    let graph = empty(m);
    (0..len).for_each(|label| _ = insert(&graph, label));
    graph
}

fn label(reader: &Reader, node: Node) -> Option<u64> {
    Some(reader.labels(node)?[0].load(Relaxed))
}

fn links(reader: &Reader, node: Node) -> Links {
    let layers = 0..=reader.level(node).unwrap();
    layers
        .map(|layer| reader.links(node, layer).collect())
        .collect()
}

/// Checks that links go both ways, and tells how many nodes cannot be reached from the first.
fn unreachable(graph: &Graph) -> usize {
    let reader = graph.read();
    assert_eq!(reader.nodes().count(), graph.len());
    for node in reader.nodes() {
        for (layer, links) in links(&reader, node).into_iter().enumerate() {
            for other in links {
                assert!(other != node && reader.level(other) >= Some(layer));
                assert_eq!(
                    reader
                        .links(other, layer)
                        .filter(|back| *back == node)
                        .count(),
                    1
                );
            }
        }
    }
    let mut due = Vec::from_iter(reader.nodes().next());
    let mut seen = BTreeSet::from_iter(due.clone());
    while let Some(node) = due.pop() {
        due.extend(reader.links(node, 0).filter(|other| seen.insert(*other)));
    }
    graph.len() - seen.len()
}

fn by_distance(reader: &Reader, query: &Vector) -> Vec<(u64, Node)> {
    let measure = |node| (reader.distance(query, node).unwrap() as u64, node);
    let mut all = Vec::from_iter(reader.nodes().map(measure));
    all.sort_unstable();
    all
}

fn nodes(found: Found) -> Vec<Node> {
    assert!(found.is_complete && found.neighbours.is_sorted());
    found.neighbours.iter().map(|found| found.node).collect()
}

/// Recall at 10, among every so many nodes.
fn recall(graph: &Graph, every: Node) -> f64 {
    let (reader, mut hits) = (graph.read(), 0);
    for query in (0..40).map(|number| vector(u64::MAX - number)) {
        let mut asked = BTreeSet::new();
        let limits = Limits {
            accept: Some(&mut |node| asked.insert(node) && node % every == 0),
            stop: None,
        };
        let found = nodes(reader.nearest(&query, 10, 40, limits));
        assert!(found.len() == 10 && found.iter().all(|node| node % every == 0));
        let all = by_distance(&reader, &query).into_iter();
        let best = all.filter(|(_, node)| node % every == 0).take(10);
        hits += best.filter(|(_, node)| found.contains(node)).count();
    }
    hits as f64 / 400.0
}

#[test]
fn recall_survives_filters_and_the_replacement_of_half() {
    let graph = filled(16, 6000);
    for every in [1, 10, 100, 500] {
        assert!(recall(&graph, every) >= 0.95, "one in {every}");
    }
    let memory = graph.memory();
    (0..6000)
        .step_by(2)
        .for_each(|node| assert!(graph.remove(node)));
    assert!(!graph.remove(0) && !graph.remove(Node::MAX));
    assert!(recall(&graph, 1) >= 0.95);
    (6000..9000).for_each(|label| _ = insert(&graph, label));
    assert!(recall(&graph, 1) >= 0.95);
    assert_eq!(unreachable(&graph), 0);
    assert!(graph.memory() < memory + memory / 50);
}

#[test]
fn small_graphs_and_scans_are_exact() {
    let (graph, query) = (filled(4, 5000), vector(u64::MAX));
    let check = |search: fn(&Reader, &Vector) -> Found| {
        let best = by_distance(&graph.read(), &query).into_iter().take(20);
        let expected = Vec::from_iter(best.map(|(_, node)| node));
        assert_eq!(nodes(search(&graph.read(), &query)), expected);
    };
    check(|reader, query| reader.nearest_exactly(query, 20, Limits::default()));
    for len in [400, 15, 0] {
        (len..5000).for_each(|node| _ = graph.remove(node));
        check(|reader, query| reader.nearest(query, 20, 1, Limits::default()));
    }
}

#[test]
fn a_range_includes_its_radius() {
    let graph = filled(16, 4000);
    let (reader, query) = (graph.read(), vector(u64::MAX));
    let all = by_distance(&reader, &query);
    for (count, epsilon, least) in [(1, 0.01, 1), (300, 0.01, 290), (300, f64::INFINITY, 300)] {
        let radius = all[count - 1].0 as f64;
        let found = reader
            .within(&query, radius, epsilon, Limits::default())
            .neighbours;
        assert!(found.len() >= least && found.last().unwrap().distance == radius);
    }
}

#[test]
fn a_search_stops_when_told() {
    let graph = filled(8, 2000);
    for ef in [100, usize::MAX] {
        let mut steps = 0..5;
        let limits = Limits {
            accept: None,
            stop: Some(&mut || steps.next().is_none()),
        };
        let found = graph.read().nearest(&vector(0), 3, ef, limits);
        assert!(!found.is_complete && found.neighbours.len() == 3);
    }
}

#[test]
fn copies_of_few_vectors_stay_connected() {
    let graph = empty(4);
    (0..3000).for_each(|number| _ = insert(&graph, number % 30));
    assert_eq!(unreachable(&graph), 0);
    for label in 0..30 {
        let found = graph
            .read()
            .nearest(&vector(label), 10, 50, Limits::default());
        assert!(found.neighbours.iter().all(|found| found.distance == 0.0));
    }
}

#[test]
fn nan_is_farthest() {
    let space = Space::new(Element::Float32, Metric::InnerProduct, 1).unwrap();
    let (graph, mut rng) = (Graph::new(space, 4, |bytes| bytes), Rng::with_seed(1));
    for number in 0..1000 {
        let value = [f32::NAN, -f32::NAN, number as f32][number % 3].to_le_bytes();
        graph.insert(&space.vector(&value).unwrap(), [0; 2], 20, rng.u64(..));
    }
    let query = 1f32.to_le_bytes();
    let found = (graph.read()).nearest(&space.vector(&query).unwrap(), 2, 50, Limits::default());
    assert_eq!(nodes(found), [998, 995]);
}

#[test]
fn swap_remove_keeps_numbers_dense_announces_changes_and_returns_memory() {
    let (mut graph, mut rng) = (filled(4, 600), Rng::with_seed(1));
    let mut labels = Vec::from_iter(0..600);
    while graph.len() > 1 {
        let (before, node) = (graph.duplicate(), rng.usize(..graph.len()));
        let mut announced = BTreeMap::new();
        graph.swap_remove(node as Node, &mut |reader, node| {
            announced.entry(node).or_insert_with(|| links(reader, node));
        });
        labels.swap_remove(node);
        let (before, after) = (before.read(), graph.read());
        for (other, expected) in (0..).zip(&labels) {
            assert_eq!(label(&after, other), Some(*expected));
            let old = announced
                .remove(&other)
                .unwrap_or_else(|| links(&after, other));
            assert!(other == node as Node || old == links(&before, other));
        }
        assert!(unreachable(&graph) <= graph.len() / 100);
    }
    assert!(graph.memory() < 2000 && filled(16, 3).memory() < 1000);
}

#[test]
fn a_reader_keeps_slots_from_reuse() {
    let graph = filled(4, 10);
    let reader = graph.read();
    let held = reader.vector(3).unwrap();
    graph.remove(3);
    assert!(reader.vector(3).is_none());
    assert_eq!([insert(&graph, 10), insert(&graph, 11)], [10, 11]);
    assert_eq!(held, vector(3));
    drop(reader);
    assert_eq!(insert(&graph, 12), 3);
}

#[test]
fn threads_insert_remove_and_search_at_once() {
    let graph = empty(16);
    let work = |thread: u64| {
        let (mut own, mut rng) = (Vec::new(), Rng::with_seed(thread));
        for number in 0..2500 {
            own.push(insert(&graph, thread << 32 | number));
            if rng.bool() {
                assert!(graph.remove(own.swap_remove(rng.usize(..own.len()))));
            }
            let (reader, query) = (graph.read(), vector(number));
            for found in reader.nearest(&query, 3, 10, Limits::default()).neighbours {
                let distance = |label| graph.space().distance(&query, &vector(label));
                assert!(
                    label(&reader, found.node)
                        .is_none_or(|label| distance(label) == found.distance)
                );
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
    assert_eq!(unreachable(&graph), 0);
    assert!(recall(&graph, 1) >= 0.95);
}

#[test]
fn given_links_are_checked_and_trimmed() {
    let load = |nodes: Vec<Links>| {
        let mut graph = empty(2);
        for (label, layers) in (0..).zip(&nodes) {
            graph
                .push_unlinked(&vector(label), layers.len() - 1)
                .unwrap();
        }
        graph.connect(nodes).map(|()| graph)
    };
    for nodes in [
        vec![vec![vec![0]]],
        vec![vec![vec![7]]],
        vec![vec![vec![1]], vec![vec![]]],
        vec![vec![vec![1, 1]], vec![vec![0, 0]]],
        vec![vec![vec![1], vec![1]], vec![vec![0]]],
    ] {
        assert_eq!(load(nodes).err(), Some(MalformedLinks));
    }
    let star = [&[5, 4, 3, 2, 1][..], &[0], &[0], &[0, 5], &[0], &[0, 3]];
    let graph = load(star.map(|links| vec![links.to_vec()]).into()).unwrap();
    assert_eq!(links(&graph.read(), 0), [[1, 2, 4, 5]]);
    assert_eq!(unreachable(&graph), 0);
}
