"""The authors' parameter names for TransMIL and MambaMIL."""

from milbench.aggregators.published.translation import Translation


def transmil(t: Translation) -> None:
    width, t.dim = t.layer("project", "_fc1.0").shape
    t.weights["class_token"] = t["cls_token"]
    for ours, theirs in ("first", "layer1"), ("second", "layer2"):
        for layer in "norm", "attn.to_qkv", "attn.to_out.0", "attn.res_conv":
            t.layer(f"{ours}.{layer}", f"{theirs}.{layer}")
    for ours, theirs in ("conv7", "proj"), ("conv5", "proj1"), ("conv3", "proj2"):
        t.layer(f"ppeg.{ours}", f"pos_layer.{theirs}")
    t.layer("norm", "norm")
    t.outputs = len(t.layer("classifier", "_fc2"))
    heads, _, kernel, _ = t["layer1.attn.res_conv.weight"].shape
    t.options |= {"width": width, "heads": heads, "landmarks": width // 2, "residual_kernel": kernel}


def mambamil(t: Translation) -> None:
    width, t.dim = t.layer("project", "_fc1.0").shape
    branches = {"in_order": ""}
    if "layers.0.1.A_b_log" in t:
        branches["reordered"] = "_b"
    else:
        t.options["variant"] = "plain"
    for index in range(t.count("layers")):
        block, mamba = f"blocks.{index}", f"layers.{index}.1"
        t.layer(f"{block}.norm", f"layers.{index}.0")
        t.layer(f"{block}.in_proj", f"{mamba}.in_proj")
        t.layer(f"{block}.out_proj", f"{mamba}.out_proj")
        for branch, suffix in branches.items():
            for ours, theirs in ("conv", "conv1d"), ("select", "x_proj"), ("step", "dt_proj"):
                t.layer(f"{block}.{branch}.{ours}", f"{mamba}.{theirs}{suffix}")
            t.weights[f"{block}.{branch}.log_decay"] = t[f"{mamba}.A{suffix}_log"]
            t.weights[f"{block}.{branch}.skip"] = t[f"{mamba}.D{suffix}"]
    t.layer("norm", "norm")
    t.layer("scores.score", "attention.2")
    t.outputs = len(t.layer("classifier", "classifier"))
    channels, state = t["layers.0.1.A_log"].shape
    t.options |= {
        "width": width,
        "layers": t.count("layers"),
        "state": state,
        "expand": channels // width,
        "conv_kernel": t["layers.0.1.conv1d.weight"].shape[-1],
        "attention_width": len(t.layer("scores.content", "attention.0")),
    }
