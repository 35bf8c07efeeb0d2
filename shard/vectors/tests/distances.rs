use tessera_vectors::{Element, MAX_DIMENSION, Metric, Quantisation, Space};

fn floats(numbers: &[f32]) -> Vec<u8> {
    numbers.iter().flat_map(|x| x.to_le_bytes()).collect()
}

fn distance(element: Element, metric: Metric, a: &[u8], b: &[u8]) -> f64 {
    let space = Space::new(element, metric, a.len() / element.size()).unwrap();
    space.raw_distance(a, b).unwrap()
}

#[test]
fn each_type_has_each_metric() {
    let doubles = |numbers: [f64; 2]| numbers.map(f64::to_le_bytes).concat();
    // The vectors (3, 4) and (4, 0).
    for (element, a, b) in [
        (Element::Float32, floats(&[3.0, 4.0]), floats(&[4.0, 0.0])),
        (Element::Float64, doubles([3.0, 4.0]), doubles([4.0, 0.0])),
        (
            Element::BFloat16,
            vec![0x40, 0x40, 0x80, 0x40],
            vec![0x80, 0x40, 0, 0],
        ),
        (
            Element::Float16,
            vec![0, 0x42, 0, 0x44],
            vec![0, 0x44, 0, 0],
        ),
        (Element::Int8, vec![3, 4], vec![4, 0]),
        (Element::UInt8, vec![3, 4], vec![4, 0]),
    ] {
        assert_eq!(distance(element, Metric::L2, &a, &b), 17.0);
        assert_eq!(distance(element, Metric::InnerProduct, &a, &b), -11.0);
        assert!((distance(element, Metric::Cosine, &a, &b) - 0.4).abs() < 1e-7);
        assert_eq!(
            distance(element, Metric::Cosine, &a, &vec![0; a.len()]),
            1.0
        );
    }
}

#[test]
fn a_cosine_is_rounded_as_in_redisearch() {
    for (other, expected) in [
        ([0.0, 2.0], "5.13167381287e-2"),
        ([4.0, 0.0], "6.83772206306e-1"),
        ([-8.0, 0.0], "1.31622779369e0"),
    ] {
        let found = distance(
            Element::Float32,
            Metric::Cosine,
            &floats(&[1.0, 3.0]),
            &floats(&other),
        );
        assert_eq!(format!("{found:.11e}"), expected);
    }
}

#[test]
fn wrong_sizes_are_refused() {
    let space = |dimension| Space::new(Element::Float16, Metric::L2, dimension);
    assert!(space(0).is_none() && space(MAX_DIMENSION + 1).is_none());
    assert!(space(2).unwrap().vector(&[0; 5]).is_none());
}

#[test]
fn quantised_vectors_keep_their_directions() {
    for (quantisation, decoded, apart) in [
        (Quantisation::None, [3.0, -4.0, 0.0], 1.8),
        (Quantisation::Q8, [2.992, -4.0, 0.0], 1.8),
        (Quantisation::Binary, [1.0, -1.0, -1.0], 1.333),
    ] {
        let (vector, norm) = quantisation.encode(vec![3.0, -4.0, 0.0]);
        let found = quantisation.decode(&vector, norm, 3);
        assert!(
            found
                .iter()
                .zip(decoded)
                .all(|(a, b)| (a - b).abs() < 0.001),
            "{found:?}"
        );
        let other = quantisation.encode(vec![0.0, 9.0, 0.0]).0;
        let space = Space::quantised(quantisation, 3).unwrap();
        assert!((space.distance(&vector, &other) - apart).abs() < 0.001);
    }
}
