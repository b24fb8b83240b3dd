"""Writing, renaming and pruning the nodes of ONNX graphs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper


class NodeWriter:
    """Collects new nodes, whose results get names that start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[NodeProto] = []

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.prefix}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any) -> str:
        """Python's floats become float32, and its integers int64."""
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return self("Constant", value=numpy_helper.from_array(array))

    def finish(self, value: str, name: str, **metadata: str) -> None:
        """Gives a value a name of the caller's choice."""
        self("Identity", value)
        self.nodes[-1].output[0] = name
        set_metadata(self.nodes[-1], **metadata)


def set_metadata(message: Any, **entries: str) -> None:
    """Each key gets the prefix `weft.`."""
    for key, value in entries.items():
        message.metadata_props.add(key=f"weft.{key}", value=value)


def get_metadata(message: Any, key: str) -> str | None:
    return next((entry.value for entry in message.metadata_props if entry.key == key), None)


def set_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """`nodes` may be the graph's own."""
    copied = GraphProto(node=nodes)
    graph.ClearField("node")
    graph.MergeFrom(copied)


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for subgraph in subgraphs_of(node):
            yield from all_nodes(subgraph.node)


def names_read(nodes: Iterable[NodeProto]) -> set[str]:
    return {name for node in all_nodes(nodes) for name in node.input if name}


def rename_values(graph: GraphProto, rename: Callable[[str], str]) -> None:
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = rename(value.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and rename(name) for name in names]
        for subgraph in subgraphs_of(node):
            rename_values(subgraph, rename)


def nodes_needed(nodes: Iterable[NodeProto], results: Iterable[str]) -> list[NodeProto]:
    needed, kept = set(results), []
    for node in reversed(list(nodes)):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed |= names_read([node])
    return kept[::-1]
