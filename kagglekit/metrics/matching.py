"""Pair the two sides of a list of edges. Each result maps right nodes to their left partners.

Which of several largest pairings is found decides which events are left to count as substitutions.
SciPy's differs from sed_eval's, so this one breaks ties as sed_eval does: by the edges' order.
"""

Graph = dict[int, list[int]]


def _graph(left: list[int], right: list[int]) -> Graph:
    graph: Graph = {}
    for node, other in zip(left, right, strict=True):
        graph.setdefault(node, []).append(other)
    return graph


def first_come(left: list[int], right: list[int]) -> dict[int, int]:
    """Each left node in turn takes its first free neighbour."""
    pairs: dict[int, int] = {}
    for node, others in _graph(left, right).items():
        if free := [other for other in others if other not in pairs]:
            pairs[free[0]] = node
    return pairs


def most(left: list[int], right: list[int]) -> dict[int, int]:
    """As many pairs as there can be, by Hopcroft and Karp's method."""
    graph, pairs = _graph(left, right), first_come(left, right)
    while True:
        partners = {node: other for other, node in pairs.items()}
        front = [node for node in graph if node not in partners]
        sources, ends = Graph(), list[int]()
        while front and not ends:
            edges = [(o, node) for node in front for o in graph[node] if o not in sources]
            reached = _graph([other for other, _ in edges], [node for _, node in edges])
            sources |= reached
            front = [pairs[other] for other in reached if other in pairs]
            ends = [other for other in reached if other not in pairs]
        if not ends:
            return pairs
        used: set[int] = set()
        for end in ends:
            pairs |= _way_back(end, sources, partners, used)


def _way_back(end: int, sources: Graph, partners: dict[int, int], used: set[int]) -> dict[int, int]:
    """The new pairs along a path from `end` to a free left node, through none that is `used`."""
    path, nodes = [end], list[int]()
    while path:
        node = next((each for each in sources[path[-1]] if each not in used), None)
        if node is None:
            del path[-1], nodes[-1:]
            continue
        used.add(node)
        nodes.append(node)
        if node not in partners:
            break
        path.append(partners[node])
    return dict(zip(path, nodes, strict=True))
