//! Puts a graph's nodes in dependency order.

use foldhash::HashMap;

use crate::graph::{Node, Slot};
use crate::{Code, Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    NotYet,
    Open,
    /// Has this place in the order.
    Placed(usize),
}

/// `uses` gives the slots that each node reads, through its nested graphs too. Nodes that are
/// already in order stay so.
pub fn sorted(mut nodes: Vec<Node>, uses: &[&[Slot]]) -> Result<Vec<Node>> {
    let producers: HashMap<Slot, usize> = nodes
        .iter()
        .flat_map(|node| node.outputs.iter().flatten().map(|&slot| (slot, node.position)))
        .collect();
    let mut visits = vec![Visit::NotYet; nodes.len()];
    let mut placed = 0;
    for root in 0..nodes.len() {
        if visits[root] != Visit::NotYet {
            continue;
        }
        let mut stack = vec![(root, uses[root].iter())];
        while let Some((node, pending)) = stack.last_mut() {
            visits[*node] = Visit::Open;
            match pending.find_map(|slot| producers.get(slot)).map(|&next| (next, visits[next])) {
                Some((next, Visit::NotYet)) => stack.push((next, uses[next].iter())),
                Some((next, Visit::Open)) => {
                    let detail = format!("node {next} depends on its own output");
                    return Err(Error::new(Code::Cycle, detail).within(next).within("nodes"));
                }
                Some((_, Visit::Placed(_))) => {}
                None => {
                    visits[*node] = Visit::Placed(placed);
                    placed += 1;
                    stack.pop();
                }
            }
        }
    }
    nodes.sort_by_key(|node| match visits[node.position] {
        Visit::Placed(place) => place,
        _ => unreachable!("every node has been a root"),
    });
    Ok(nodes)
}
