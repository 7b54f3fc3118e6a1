//! Recording graphs from a stream, and instantiating and updating them.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUgraphExecUpdateResult as UpdateResult};
use wavegate_device::Result;
use wavegate_protocol::GraphUpdate;

use crate::driver::{Context, Stream, call, check, log_failure, written};
use crate::kernel::Invocation;

pub struct Graph(sys::CUgraph);

#[derive(Clone, Copy)]
pub struct Node(sys::CUgraphNode);

/// An instantiated graph.
pub struct Replay {
    context: Context,
    handle: sys::CUgraphExec,
    /// Its nodes are known by the handles that they have here.
    _original: Graph,
}

// SAFETY: any thread may use a graph, one at a time, as `&mut` ensures.
unsafe impl Send for Replay {}
// SAFETY: a node is only a name.
unsafe impl Send for Node {}

/// A WHILE node whose body is still empty. It takes one turn, and then as many as `steer` asks.
pub struct Loop {
    pub condition: sys::CUgraphConditionalHandle,
    body: sys::CUgraph,
}

impl Graph {
    /// Records what `launch` puts on the stream, which nothing else may use meanwhile.
    pub fn record<T>(stream: Stream, launch: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        // SAFETY: the call writes the handle.
        let graph = Self(unsafe { written(|graph| call!(cuGraphCreate(graph, 0)))? });
        let value = record_into(graph.0, stream, launch)?;
        Ok((graph, value))
    }

    /// What it launches, if it is one kernel. That points into the graph.
    fn only_kernel(&self) -> Result<Option<sys::CUDA_KERNEL_NODE_PARAMS>> {
        let (mut nodes, mut count) = ([null_mut(); 2], 2);
        // SAFETY: the calls write at most `count` nodes, and the parameters of a kernel's.
        unsafe {
            call!(cuGraphGetNodes(self.0, nodes.as_mut_ptr(), &mut count))?;
            if count != 1 || !Node(nodes[0]).is_kernel()? {
                return Ok(None);
            }
            let mut launch = std::mem::zeroed();
            call!(cuGraphKernelNodeGetParams_v2(nodes[0], &mut launch)).map(|()| Some(launch))
        }
    }

    pub fn instantiate(self, context: Context) -> Result<Replay> {
        // SAFETY: the graph is complete, and the call writes the handle.
        let handle = unsafe { written(|at| call!(cuGraphInstantiateWithFlags(at, self.0, 0)))? };
        Ok(Replay { context, handle, _original: self })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        log_failure(unsafe { call!(cuGraphDestroy(self.0)) });
    }
}

fn record_into<T>(
    graph: sys::CUgraph,
    stream: Stream,
    launch: impl FnOnce() -> Result<T>,
) -> Result<T> {
    // Other threads allocate and load meanwhile, and so may a library on this one.
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the graph is live and empty.
    unsafe { call!(cuStreamBeginCaptureToGraph(stream.raw(), graph, null(), null(), 0, mode))? };
    let launched = launch();
    // SAFETY: the stream is recording. The call gives back the graph that it was given.
    let ended = unsafe { call!(cuStreamEndCapture(stream.raw(), &mut null_mut())) };
    launched.and_then(|value| ended.map(|()| value))
}

/// The graph that a stream is recording, and the node that it ends with, if that is only one.
fn recording(stream: Stream) -> Result<(sys::CUgraph, Option<Node>)> {
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut graph, mut last, mut edges, mut count) = (null_mut(), null(), null(), 0);
    // SAFETY: the call writes these values; `last` then points to `count` nodes.
    unsafe {
        call!(cuStreamGetCaptureInfo_v3(
            stream.raw(),
            &mut status,
            null_mut(),
            &mut graph,
            &mut last,
            &mut edges,
            &mut count
        ))?;
        Ok((graph, (count == 1).then(|| Node(*last))))
    }
}

impl Node {
    /// The node that `launch` adds to what a stream is recording, if it adds just one kernel.
    pub fn added(stream: Stream, launch: impl FnOnce() -> Result<()>) -> Result<Option<Self>> {
        let before = recording(stream)?.1;
        launch()?;
        let Some((before, node)) = before.zip(recording(stream)?.1) else { return Ok(None) };
        let (mut sources, mut count) = ([null_mut(); 2], 2);
        // SAFETY: edges are plain data, and the call writes at most `count` of them and of nodes.
        unsafe {
            let mut edges: [sys::CUgraphEdgeData; 2] = std::mem::zeroed();
            let (sources, edges) = (sources.as_mut_ptr(), edges.as_mut_ptr());
            call!(cuGraphNodeGetDependencies_v2(node.0, sources, edges, &mut count))?;
        }
        Ok((count == 1 && sources[0] == before.0 && node.is_kernel()?).then_some(node))
    }

    fn is_kernel(self) -> Result<bool> {
        // SAFETY: the node's graph is live, and the call writes the type.
        let kind = unsafe { written(|kind| call!(cuGraphNodeGetType(self.0, kind)))? };
        Ok(kind == sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL)
    }
}

impl Loop {
    /// Adds one after the kernel that has just been recorded.
    pub fn add(context: Context, stream: Stream) -> Result<Self> {
        let (graph, before) = recording(stream)?;
        let before = before.expect("a kernel has just been recorded");
        let (ctx, each_launch) = (context.raw(), sys::CU_GRAPH_COND_ASSIGN_DEFAULT);
        let replace =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES;
        // SAFETY: the parameters are plain data, filled in as a conditional node's. Adding the
        // node makes `phGraph_out` point to its one body.
        unsafe {
            let condition = written(|at| {
                call!(cuGraphConditionalHandleCreate(at, graph, ctx, 1, each_launch))
            })?;
            let mut parameters: sys::CUgraphNodeParams = std::mem::zeroed();
            parameters.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            parameters.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
                handle: condition,
                type_: sys::CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE,
                size: 1,
                phGraph_out: null_mut(),
                ctx,
            };
            let mut node = null_mut();
            call!(cuGraphAddNode_v2(&mut node, graph, &before.0, null(), 1, &mut parameters))?;
            let (stream, flags) = (stream.raw(), replace as u32);
            call!(cuStreamUpdateCaptureDependencies_v2(stream, &mut node, null(), 1, flags))?;
            Ok(Self { condition, body: *parameters.__bindgen_anon_1.conditional.phGraph_out })
        }
    }

    /// Records the body. `_owner` is the graph that holds the loop.
    pub fn fill(
        &self,
        _owner: &Graph,
        stream: Stream,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        record_into(self.body, stream, launch)
    }
}

impl Replay {
    /// # Safety
    /// All the memory and kernels that the graph names must outlive its run.
    pub unsafe fn launch(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuGraphLaunch(self.handle, stream.raw())) }
    }

    /// Tries to make this do what `graph` does. After any outcome but success it must be dropped.
    pub fn update(&mut self, graph: &Graph) -> Result<GraphUpdate> {
        let mut outcome = sys::CUgraphExecUpdateResultInfo {
            result: UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR,
            errorNode: null_mut(),
            errorFromNode: null_mut(),
        };
        // SAFETY: both graphs are live, and the call writes the outcome.
        let status = unsafe { sys::cuGraphExecUpdate_v2(self.handle, graph.0, &mut outcome) };
        if status != sys::CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE {
            return check("cuGraphExecUpdate", status).map(|()| GraphUpdate::Success);
        }
        Ok(match outcome.result {
            UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED => {
                GraphUpdate::TopologyChanged
            }
            reason => GraphUpdate::Other(reason as u32),
        })
    }

    /// # Safety
    /// The node must be of the graph that this was instantiated from, and the invocation valid.
    pub unsafe fn replace(&mut self, node: Node, invocation: &Invocation) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { invocation.replace(self.handle, node.0) }
    }

    /// Makes a kernel's node do what `graph` does. Returns false unless that is one kernel too.
    ///
    /// # Safety
    /// The node must be of the graph that this was instantiated from, and have the same attributes.
    pub unsafe fn copy_kernel(&mut self, node: Node, graph: &Graph) -> Result<bool> {
        let Some(launch) = graph.only_kernel()? else { return Ok(false) };
        // SAFETY: the caller's promise. The driver copies the parameters before it returns.
        unsafe {
            call!(cuGraphExecKernelNodeSetParams_v2(self.handle, node.0, &launch)).map(|()| true)
        }
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again. The driver defers this past a launch in flight.
        let destroy = |()| unsafe { call!(cuGraphExecDestroy(self.handle)) };
        log_failure(self.context.enter().and_then(destroy));
    }
}
