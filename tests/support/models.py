"""Small models, targets and comparisons for the aggregator tests."""

import torch

from milbench import aggregators
from milbench.aggregators.published import translate

SMALL = {
    "width": 16,
    "attention_width": 8,
    "query_width": 8,
    "heads": 2,
    "head_width": 4,
    "latents": 6,
    "landmarks": 8,
    "node_width": 5,
    "gcn_width": 7,
    "state": 4,
}
TASKS = {"binary": 2, "multiclass": 3, "multilabel": 4}


def small_options(name):
    fields = aggregators.lookup(name).options_type.model_fields
    return {option: size for option, size in SMALL.items() if option in fields}


def small_model(name, task="multilabel", dim=12, **options):
    model = aggregators.build(name, dim=dim, task=task, outputs=TASKS[task], **(small_options(name) | options))
    model.aggregator.fit(random_targets(task, 20))
    return jitter(model)


@torch.no_grad()
def jitter(model):
    """Move every weight off its initial value, so that zero biases and unit gains hide no mistake."""
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def random_targets(task, bags):
    if task == "multilabel":
        return (torch.rand(bags, TASKS[task]) < 0.5).float()
    return torch.eye(TASKS[task])[torch.randint(TASKS[task], (bags,))]


def gradients(model, loss):
    names, parameters = zip(*model.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, parameters, materialize_grads=True), strict=True))


def published_gradients(name, state_dict, model, loss):
    """The gradients of `model`, carried back through `translate` to the authors' parameters."""
    theirs = {key: value.detach().clone().requires_grad_() for key, value in state_dict.items()}
    weights, _ = translate(name, theirs)
    linearised = sum((weights[key] * gradient.cpu()).sum() for key, gradient in gradients(model, loss).items())
    return dict(
        zip(theirs, torch.autograd.grad(linearised, list(theirs.values()), materialize_grads=True), strict=True)
    )


def assert_equivalent(actual, expected):
    """Tensors, or dicts of them, agree to 1e-4 of each tensor's largest entry."""
    if not isinstance(expected, dict):
        actual, expected = {"value": actual}, {"value": expected}
    for key, wanted in expected.items():
        error, scale = (actual[key].cpu() - wanted.cpu()).abs().max(), wanted.abs().max().cpu()
        assert actual[key].shape == wanted.shape, key
        assert error <= 1e-4 * scale + 1e-6, f"{key}: off by {error} at a scale of {scale}"
