"""What every registered aggregator promises."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from milbench import aggregators
from milbench.aggregators import Bags
from support.models import TASKS, assert_equivalent, gradients, random_targets, small_model

pytestmark = pytest.mark.parametrize("name", aggregators.names())
every_task = pytest.mark.parametrize("task", TASKS)


def padded(bags, capacity):
    """Padding is noise rather than zeros, so that a missing mask shows."""
    features = 5 * torch.randn(len(bags), capacity, bags[0].shape[1], device=bags[0].device)
    for row, bag in zip(features, bags, strict=True):
        row[: len(bag)] = bag
    return Bags(features, torch.tensor([len(bag) for bag in bags], device=features.device))


@every_task
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("patches", [1, 2, 7, 3000])
def test_trains_and_predicts(name, task, precision, patches, device):
    model = small_model(name, task, precision=precision).to(device)
    bag = torch.randn(patches, 12, device=device)
    loss = model.loss(Bags.of([bag]), random_targets(task, 1).to(device))
    assert (loss.shape, loss.dtype) == ((1,), torch.float32)
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())

    prediction = model.predict(bag)
    assert model.training
    assert prediction.logits.shape == prediction.probabilities.shape == (TASKS[task],)
    assert prediction.logits.dtype == prediction.attention.dtype == torch.float32
    assert (prediction.logits != prediction.logits.bfloat16()).any(), "bf16 logits would tie in AUROC"
    assert prediction.attention.shape in [(1, patches), (TASKS[task], patches)]
    assert (prediction.attention >= 0).all()
    assert_equivalent(prediction.attention.sum(1), torch.ones(len(prediction.attention)))
    assert ((prediction.probabilities > 0) & (prediction.probabilities < 1)).all()
    if task != "multilabel":
        assert prediction.probabilities.sum() == pytest.approx(1)


@every_task
def test_padded_equals_alone_equals_batched(name, task, device):
    model = small_model(name, task).to(device).eval()
    bags = [torch.randn(patches, 12, device=device) for patches in (1, 2, 7, 40, 150)]
    targets = random_targets(task, len(bags)).to(device)
    batch = padded(bags, 173)
    batched, batched_loss = model(batch), model.loss(batch, targets)
    for index, bag in enumerate(bags):
        target, alone = targets[index, None], Bags.of([bag])
        expected, expected_loss = model(alone), model.loss(alone, target)[0]
        expected_gradients = gradients(model, expected_loss)
        own = padded([bag], len(bag) + 29)
        for output, row, loss in (model(own), 0, model.loss(own, target)), (batched, index, batched_loss):
            assert_equivalent(output.logits[row], expected.logits[0])
            assert_equivalent(output.final_logits[row], expected.final_logits[0])
            assert_equivalent(output.attention()[row, :, : len(bag)], expected.attention()[0])
            assert not output.attention()[row, :, len(bag) :].any()
            assert_equivalent(loss[row], expected_loss)
        assert_equivalent(gradients(model, model.loss(own, target)[0]), expected_gradients)
        assert_equivalent(gradients(model, model.loss(batch, targets)[index]), expected_gradients)


def test_padding_is_harmless_in_training_too(name, device):
    model, targets = small_model(name).to(device), random_targets("multilabel", 2).to(device)
    bags = [torch.randn(patches, 12, device=device) for patches in (3, 25)]
    results = []
    for batch in padded(bags, 30), padded(bags, 30):
        torch.manual_seed(1)
        results.append(gradients(model, model.loss(batch, targets).sum()))
    assert_equivalent(*results)


def test_order_of_patches(name):
    model, bag, order = small_model(name), torch.randn(53, 12), torch.randperm(53)
    straight, shuffled = model.predict(bag), model.predict(bag[order])
    if model.aggregator.order_invariant:
        assert_equivalent(shuffled.logits, straight.logits)
        assert_equivalent(shuffled.attention, straight.attention[:, order])
    else:
        assert not torch.allclose(shuffled.logits, straight.logits)


def test_attention_is_in_input_order(name):
    """Among equal patches, changing one moves its own attention the most."""
    model, bag = small_model(name), torch.randn(1, 12).repeat(64, 1)
    before = model.predict(bag).attention
    for position in 5, 23, 58:
        change = torch.zeros(64)
        for _ in range(20):
            marked = bag.clone()
            marked[position] = 3 * torch.randn(12)
            change += (model.predict(marked).attention - before).abs().sum(0)
        assert change.argmax() == position


@every_task
def test_save_and_reload(name, task, tmp_path):
    model, bag = small_model(name, task, dim=[5, 7], embed_width=6), torch.randn(20, 12)
    aggregators.save(model, tmp_path / "weights.safetensors")
    reloaded = aggregators.load(tmp_path / "weights.safetensors")
    assert reloaded.blueprint == model.blueprint
    torch.testing.assert_close(vars(reloaded.predict(bag)), vars(model.predict(bag)), rtol=0, atol=0)
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_meta_embedder_is_trained_with_it(name):
    model = small_model(name, dim=[5, 7], embed_width=6)
    model.loss(Bags.of([torch.randn(30, 12)]), random_targets("multilabel", 1)).backward()
    assert all(parameter.grad.any() for parameter in model.embedder.parameters())


def test_bf16_stays_close_to_float32(name, device):
    exact, bag = small_model(name).to(device), torch.randn(5000, 12) + 1
    rounded = small_model(name, precision="bf16").to(device)
    rounded.load_state_dict(exact.state_dict())
    torch.testing.assert_close(rounded.predict(bag).probabilities, exact.predict(bag).probabilities, rtol=0, atol=0.02)


def test_an_unknown_label_is_not_a_negative(name):
    model, bags = small_model(name).eval(), Bags.of([torch.randn(30, 12)])
    unknown, negative = (model.loss(bags, torch.tensor([[1.0, value, 0, 1]])) for value in (torch.nan, 0))
    assert unknown.isfinite()
    assert unknown != negative
    assert all(gradient.isfinite().all() for gradient in gradients(model, unknown[0]).values())


def stand_in_scan(inputs, *operands):
    """The scan's kernels need real values, so they are tested by themselves."""
    return inputs * sum(operand.sum() for operand in operands).to(inputs.dtype)


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operations.append((operation, [arg.shape for arg in args if isinstance(arg, torch.Tensor)]))
        return operation(*args, **(kwargs or {}))


@every_task
def test_a_step_is_the_same_operations_for_any_lengths_and_labels(name, task):
    """What graph capture needs: shapes alone decide what runs, and nothing is read back to the host."""
    model, traces = small_model(name, task), []
    for patches in 1, 9, 20:
        bags, targets = padded([torch.randn(patches, 12)], 20), random_targets(task, 1)
        with Trace() as trace:
            gradients(model, model.loss(bags, targets).sum())
        traces.append(trace.operations)
    assert traces[0] == traces[1] == traces[2]
    host_reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert not [operation for operation, _ in traces[0] if host_reads & set(operation.tags)]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_step_stays_on_its_device(name, precision, monkeypatch):
    """Meta tensors have no values, take the same branches as CUDA's, and do not mix with the CPU's."""
    monkeypatch.setattr("milbench.aggregators.layers.mamba.selective_scan", stand_in_scan)
    model = small_model(name, precision=precision).to("meta")
    bags = Bags(torch.empty(2, 700, 12, device="meta"), torch.empty(2, dtype=torch.long, device="meta"))
    model.loss(bags, torch.empty(2, 4, device="meta")).sum().backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
    assert model(bags).attention().shape[::2] == (2, 700)


@pytest.mark.cuda
def test_a_step_replays_from_a_cuda_graph(name):
    model = small_model(name).cuda().eval()
    bags, targets = padded([torch.randn(20, 12, device="cuda")], 64), random_targets("multilabel", 1).cuda()

    def step():
        return gradients(model, model.loss(bags, targets).sum())

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    bags.lengths.fill_(51)
    graph.replay()
    assert_equivalent(captured, step())
