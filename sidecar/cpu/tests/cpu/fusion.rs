//! What fusion makes of whole waves: few steps, little memory, and bounded nests.

use serde_json::{Value, json};
use wavegate_compiler::fuse::{self, NEST_BUFFERS, NEST_TERMS, Options};
use wavegate_compiler::plan::{Nest, Plan, Role, Step};
use wavegate_conformance::Case;
use wavegate_conformance::workloads::{list, node, node_with, nodes, price, score, solve};
use wavegate_protocol::Candidate;
use wavegate_wave::Dtype::{F32, I32};

use crate::{CPU, case, check};

fn fused(case: &Case) -> Plan {
    fuse::plan(case.program(), &Options { fused: true, keep_conv: false })
}

fn temporaries(plan: &Plan) -> usize {
    plan.buffers
        .iter()
        .filter(|buffer| matches!(buffer.role, Role::Temporary) && buffer.elements > 0)
        .count()
}

/// `link` gives the nodes from one name to the next. The chain goes from `a` to `y`.
fn chain(length: usize, link: impl Fn(&str, &str) -> Vec<Value>) -> Vec<Value> {
    let names: Vec<_> = ["a".into()]
        .into_iter()
        .chain((1..length).map(|at| format!("v{at}")))
        .chain(["y".into()])
        .collect();
    names.windows(2).flat_map(|pair| link(&pair[0], &pair[1])).collect()
}

#[test]
fn elementwise_chains_views_and_reductions_are_one_step_with_nothing_between() {
    let normalization = nodes("s Add a b; n LayerNormalization s c; y Softmax n");
    let turned = nodes("t Transpose a; p Mul t b; y ReduceSum p");
    let cases = [
        price(1000),
        case(normalization, json!({}), F32, &[&[100, 64], &[100, 64], &[64]]),
        case(turned, json!({}), F32, &[&[30, 20], &[30]]),
    ];
    for plan in cases.iter().map(fused) {
        assert_eq!((plan.steps.len(), temporaries(&plan)), (1, 0), "{plan:#?}");
    }
}

#[test]
fn biases_and_activations_join_their_products() {
    let steps = fused(&score(8)).steps;
    assert!(matches!(
        steps[..],
        [Step::MatMul(_), Step::MatMul(_), Step::MatMul(_), Step::Nest(_)]
    ));
}

#[test]
fn a_turn_of_an_iteration_is_its_product_and_one_more_step() {
    let steps = fused(&solve(64, 0.5)).steps;
    let body = steps.iter().find_map(|step| {
        if let Step::Repeat(repeat) = step { Some(&repeat.body[..]) } else { None }
    });
    assert!(matches!(body, Some([Step::MatMul(_), Step::Nest(_)])), "{body:#?}");
}

#[test]
fn the_reservation_of_a_long_chain_is_that_of_two_buffers() {
    let reserved = |length| {
        let nodes = chain(length, |from, to| nodes(&format!("{to} MatMul {from} b")));
        let case = case(nodes, json!({}), F32, &[&[16, 16], &[16, 16]]);
        case.route(&**CPU, &case.staging(|_| false), Candidate::VectorizedNativeCpu).frame_bytes()
    };
    assert_eq!(reserved(20) - reserved(1), 2 * 16 * 16 * 4);
}

#[test]
fn pads_and_joins_fall_into_regions_without_gathers() {
    let nodes = vec![node_with("j Concat a b", json!({"axis": 0})), node("y Pad j pads")];
    let shape: &[usize] = &[40, 50, 60];
    let case = case(nodes, json!({"pads": list(&[0, 1, 2, 0, 3, 1])}), F32, &[shape, shape]);
    for step in fused(&case).steps {
        let Step::Nest(nest) = &step else { panic!("there are only nests") };
        let regions = fuse::regions(nest);
        assert_eq!(regions.iter().map(Nest::row_count).sum::<usize>(), nest.row_count());
        assert!(regions.iter().all(|region| region.terms.len() == 1), "{regions:#?}");
    }
}

/// Written out in place, the first would double at each link, and the second would divide at each.
#[test]
fn deep_waves_give_bounded_nests() {
    let diamonds =
        chain(300, |from, to| nodes(&format!("{to}t Transpose {from}; {to} Sub {from} {to}t")));
    let shuffles = chain(300, |from, to| {
        let turn = node_with(&format!("{to}t Transpose {to}r"), json!({"perm": [1, 0, 2]}));
        vec![
            node(&format!("{to}r Reshape {from} odd")),
            turn,
            node(&format!("{to} Reshape {to}t square")),
        ]
    });
    let sums = chain(600, |from, to| nodes(&format!("{to}p Mul {from} a; {to} Add {to}p {from}")));
    for nodes in [diamonds, shuffles, sums] {
        let case =
            case(nodes, json!({"odd": list(&[4, 9, 1]), "square": list(&[6, 6])}), I32, &[&[6, 6]]);
        for step in fused(&case).steps {
            let Step::Nest(nest) = &step else { panic!("there are only nests") };
            let mut buffers = [step.reads(), step.writes()].concat();
            buffers.sort();
            buffers.dedup();
            assert!(nest.terms.len() <= NEST_TERMS && buffers.len() <= NEST_BUFFERS);
        }
        check(&case);
    }
}
