"""Drawing graphs in the console."""

from rowmill.console.graphs import DiagramNode, lay_out


def test_an_edge_passes_below_a_node_in_its_way():
    nodes = [DiagramNode(name, name, "", "") for name in "abc"]
    diagram = lay_out(nodes, [("a", "b"), ("b", "c"), ("a", "c")])
    assert [(node.x, node.y) for node in diagram.nodes] == [(4, 4), (240, 4), (476, 4)]
    assert diagram.edges[-1] == "M188 28C214 28 214 62 240 62H422C448 62 448 28 474 28"
    assert diagram.height > 62
