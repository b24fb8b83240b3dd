"""Joining the two traces into an ONNX model with weft's record.

docs/record.md describes the format.
"""

import ast
import hashlib
from dataclasses import dataclass, field

import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from torch import Tensor, nn

import weft
from weft import Refused
from weft.exporting.borrowing import FOLLOWS_WEIGHTS
from weft.exporting.graphs import (
    NodeWriter,
    all_nodes,
    get_metadata,
    names_read,
    nodes_needed,
    rename_values,
    set_metadata,
    set_nodes,
)
from weft.exporting.sizes import Sizes
from weft.exporting.tracing import OPSET, PREFIX, Trace
from weft.exporting.training_forms import TRAINS

IR_VERSION = 10
GRAPH_PREFIXES = {True: "training/", False: "evaluation/"}


@dataclass
class Stored:
    """An initializer."""

    tensor: Tensor
    role: str = ""  # parameter, frozen or buffer; a constant has none
    aliases: list[str] = field(default_factory=list)
    is_counter: bool = False  # an integer buffer that training changes, which weft keeps as float64

    def value(self) -> Tensor:
        return self.tensor.detach().double() if self.is_counter else self.tensor.detach()


def element_type(x: Tensor) -> int:
    return int(helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=x.dtype).numpy().dtype))


def module_tensors(module: nn.Module) -> dict[str, Stored]:
    """A tied tensor is stored once, under its first name."""
    stored: dict[str, Stored] = {}
    by_identity: dict[int, Stored] = {}
    parameters = module.named_parameters(remove_duplicate=False)
    for name, x in [*parameters, *module.named_buffers(remove_duplicate=False)]:
        if id(x) in by_identity:
            by_identity[id(x)].aliases.append(name)
            continue
        role = "buffer"
        if isinstance(x, nn.Parameter):
            role = "parameter" if x.requires_grad else "frozen"
        stored[name] = by_identity[id(x)] = Stored(x, role)
    return stored


def layer_of(node: NodeProto) -> str:
    """The name in the user's module of the innermost layer that a converted node came from."""
    scopes = ast.literal_eval(get_metadata(node, "pkg.torch.onnx.name_scopes") or "[]")
    inner = [scope for scope in scopes[:-1] if scope.startswith(PREFIX)]
    return inner[-1].removeprefix(PREFIX) if inner else ""


def restore_training_mode(norm: NodeProto) -> None:
    kept = [one for one in norm.attribute if one.name != "training_mode"]
    attributes = NodeProto(attribute=[*kept, helper.make_attribute("training_mode", 1)])
    norm.ClearField("attribute")
    norm.MergeFrom(attributes)
    norm.output.extend([f"{norm.output[0]}/mean", f"{norm.output[0]}/variance"])


def name_nodes(graph: GraphProto, prefix: str) -> None:
    """Names each as LAYER/OPERATOR_NUMBER. PyTorch's metadata goes, with the user's paths in it."""
    for i, node in enumerate(all_nodes(graph.node)):
        layer = layer_of(node)
        node.name = f"{prefix}{layer}{'/' if layer else ''}{node.op_type}_{i}"
        ours = [(one.key, one.value) for one in node.metadata_props if one.key.startswith("weft.")]
        if get_metadata(node, TRAINS):
            restore_training_mode(node)
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
        for key, value in ours:
            node.metadata_props.add(key=key, value=value)


class Record:
    """The model of a borrowed module. Its initializers are that module's tensors, as they are when
    the model is written."""

    def __init__(
        self, module: nn.Module, sizes: Sizes, traces: dict[bool, Trace], pairs: dict[str, str]
    ) -> None:
        """`traces` are by whether they train. `pairs` has the training output that stands for each
        output of evaluation, and under their own names the outputs that only training has."""
        self.sizes = sizes
        self.stored = module_tensors(module)
        self.names = {alias: name for name, one in self.stored.items() for alias in one.aliases}
        self.floats: set[str] = set()  # the float32 results of PyTorch's calls, in both graphs
        self.evaluation = self.adopt(traces[False], training=False)
        self.training = self.adopt(traces[True], training=True)
        # The model's name for each output, which must differ from its inputs' and tensors'.
        self.output_names = {
            name: f"{name}_output" if name in sizes.example or name in self.stored else name
            for name in traces[False].outputs
        }
        self.pairs = pairs
        self.updates = list(traces[True].updates)
        for name in (*self.updates, *self.batch_counts()):
            self.stored[name].is_counter = not self.stored[name].tensor.is_floating_point()
        self.finish_evaluation(traces[False])
        self.finish_training(traces[True])
        self.refuse_updates_in_evaluation(traces[False])
        used = names_read([*self.evaluation.node, *self.training.node])
        used |= {*self.updates, *self.batch_counts()}
        self.stored = {name: one for name, one in self.stored.items() if name in used}
        if name := min(self.stored.keys() & sizes.example.keys(), default=""):
            raise Refused(f'"{name}" is both an argument of forward and a tensor of the module')

    def store(self, traced_name: str, x: Tensor) -> str:
        """The name under which a tensor that a trace reads is stored."""
        name = traced_name.removeprefix(PREFIX)
        name = self.names.get(name, name)
        if traced_name.startswith(PREFIX) and name in self.stored:
            return name
        # The trace takes a parameter for a constant if the code has it from a list or a closure.
        for name, one in self.stored.items():
            if one.role and x.numel() and x.is_set_to(one.tensor):
                return name
        if attribute := getattr(x, FOLLOWS_WEIGHTS, None):
            raise Refused(
                f'the attribute "{attribute}" was made from a parameter before forward ran, so an '
                "export would fix it; compute it in forward"
            )
        digest = hashlib.sha256(f"{x.dtype}{x.shape}".encode() + x.detach().numpy().tobytes())
        name = f"constant/{digest.hexdigest()[:16]}"
        self.stored[name] = Stored(x)
        return name

    def adopt(self, trace: Trace, training: bool) -> GraphProto:
        """The trace's graph, with names that are unique in the model."""
        graph, prefix = trace.graph, GRAPH_PREFIXES[training]
        shared = {name: self.store(name, x) for name, x in trace.tensors.items()}
        shared |= {
            port.name: name for port, name in zip(graph.input, self.sizes.example, strict=True)
        }
        rename_values(graph, lambda name: shared.get(name, prefix + name))
        name_nodes(graph, prefix if training else "")
        types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
        self.floats |= {name for name, kind in types.items() if kind == TensorProto.FLOAT}
        return GraphProto(name=prefix.rstrip("/"), node=graph.node)

    def batch_counts(self) -> list[str]:
        counts = (get_metadata(node, "weft.batch_count") for node in self.training.node)
        return [name for name in counts if name]

    def finish(self, graph: GraphProto, results: dict[str, ValueInfoProto]) -> None:
        """Makes outputs of `results`, under their keys, and drops what nothing needs."""
        prefix = f"{graph.name}/"
        write, casts = NodeWriter(f"{prefix}output"), NodeWriter(f"{prefix}counter")
        counters = {
            name: casts("Cast", name, to=element_type(one.tensor))
            for name, one in self.stored.items()
            if one.is_counter
        }
        rename_values(graph, lambda name: counters.get(name, name))
        updated_counters = {f"{prefix}updated/{name}" for name in counters}
        for name, result in results.items():
            value = counters.get(result.name, result.name)
            if name in updated_counters:
                value = write("Cast", value, to=TensorProto.DOUBLE)
            write.finish(value, name)
            port = graph.output.add(name=name)
            if graph is self.evaluation:
                port.type.CopyFrom(result.type)
        norms = [node.output[0] for node in graph.node if is_tracking_norm(node)]
        set_nodes(
            graph, nodes_needed([*casts.nodes, *graph.node, *write.nodes], [*results, *norms])
        )

    def finish_evaluation(self, trace: Trace) -> None:
        ports = trace.graph.output
        self.finish(
            self.evaluation,
            {self.output_names[name]: ports[i] for name, i in trace.outputs.items()},
        )
        # The sizes are formulas of the tracer's symbols, of which only the batch's has a meaning.
        first = trace.graph.input[0].type.tensor_type.shape.dim
        batch = first[0].dim_param if first else ""
        for port in self.evaluation.output:
            for axis, size in enumerate(port.type.tensor_type.shape.dim):
                if size.dim_param:
                    size.dim_param = "batch" if size.dim_param == batch else f"{port.name}_{axis}"

    def finish_training(self, trace: Trace) -> None:
        ports = trace.graph.output
        results = {
            f"training/output/{name}": ports[trace.outputs[own]] for name, own in self.pairs.items()
        }
        results |= {f"training/updated/{name}": ports[i] for name, i in trace.updates.items()}
        self.finish(self.training, results)
        for port, name in zip(self.training.output, self.pairs, strict=False):
            if name in self.output_names:
                set_metadata(port, output=self.output_names[name])
            else:
                set_metadata(port, training_output=name)

    def refuse_updates_in_evaluation(self, trace: Trace) -> None:
        """Evaluation changes nothing in weft, which matters only if an output reads the buffer."""
        outputs = [f"training/output/{name}" for name in self.pairs]
        read = names_read([*self.evaluation.node, *nodes_needed(self.training.node, outputs)])
        if name := min(trace.updates.keys() & read, default=""):
            raise Refused(
                f'the buffer "{name}" changes in eval mode too, but weft\'s evaluation changes '
                "nothing; update it only `if self.training`"
            )

    def model(self) -> ModelProto:
        """Without its initializers."""
        model = helper.make_model(
            self.evaluation,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="weft.export",
            producer_version=weft.__version__,
        )
        info = model.training_info.add(algorithm=self.training)
        for name in self.updates:
            info.update_binding.add(key=name, value=f"training/updated/{name}")
        for training, graph in ((False, model.graph), (True, info.algorithm)):
            requirements = self.sizes.requirement_nodes(training, GRAPH_PREFIXES[training])
            set_nodes(graph, [*requirements, *graph.node])
        for name, x in self.sizes.example.items():
            port = helper.make_tensor_value_info(name, element_type(x), self.sizes.shape(name))
            model.graph.input.append(port)
        # ONNX Runtime warns of each initializer that no node reads.
        write, read = NodeWriter("evaluation/unread"), names_read(self.evaluation.node)
        for name in self.stored:
            if name not in read:
                write("Shape", name)
        model.graph.node.extend(write.nodes)
        return model


def is_tracking_norm(node: NodeProto) -> bool:
    return any(one.name == "training_mode" and one.i for one in node.attribute)
