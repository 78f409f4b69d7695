"""The authors' parameter names for ABMIL, CLAM, ACMIL and DSMIL."""

from milbench.aggregators.published.translation import Translation


def abmil(t: Translation) -> None:
    _clam_network(t)
    t.outputs = len(t.layer("classifier", "classifiers"))


def clam_sb(t: Translation) -> None:
    abmil(t)
    t.stack("instance_classifier", "instance_classifiers")


def clam_mb(t: Translation) -> None:
    _clam_network(t)
    t.outputs = len(t.stack("classifier", "classifiers"))
    t.stack("instance_classifier", "instance_classifiers")


def _clam_network(t: Translation) -> None:
    width, t.dim = t.layer("project", "attention_net.0").shape
    # Checkpoints trained without dropout lack those modules, which shifts the numbers after them.
    without_dropout = "attention_net.2.attention_c.weight" in t or "attention_net.2.0.weight" in t
    attention = "attention_net.2" if without_dropout else "attention_net.3"
    gated = f"{attention}.0.weight" not in t
    if gated:
        hidden = len(t.layer("scores.content", f"{attention}.attention_a.0"))
        t.layer("scores.gate", f"{attention}.attention_b.0")
        t.layer("scores.score", f"{attention}.attention_c")
    else:
        hidden = len(t.layer("scores.content", f"{attention}.0"))
        t.layer("scores.score", f"{attention}.{3 if f'{attention}.3.weight' in t else 2}")
    t.options |= {"width": width, "attention_width": hidden, "gated": gated}


def acmil(t: Translation) -> None:
    width, t.dim = t.layer("project", "dimreduction.fc1").shape
    t.layer("scores.content", "attention.attention_V.0")
    t.layer("scores.gate", "attention.attention_U.0")
    branches, hidden = t.layer("scores.score", "attention.attention_weights").shape
    t.stack("branch_classifier", "classifier", ".fc")
    t.outputs = len(t.layer("classifier", "Slide_classifier.fc"))
    t.options |= {"width": width, "attention_width": hidden, "branches": branches}


def dsmil(t: Translation) -> None:
    t.outputs, t.dim = t.layer("instance_classifier", "i_classifier.fc.0").shape
    t.options["query_width"] = len(t.layer("query.0", "b_classifier.q.0"))
    t.layer("query.2", "b_classifier.q.2")
    t.weights["classifier.weight"] = t.layer("classifier", "b_classifier.fcc").flatten(1)
