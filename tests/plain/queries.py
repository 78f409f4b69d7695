import torch
from torch import nn
from torch.nn import functional as F

from plain.common import Result, named


class QLabelMIL(nn.Module):
    def __init__(self, dim, outputs, gcn=False, width=512, layers=2, heads=8):
        super().__init__()
        self.encoder = named(
            in_proj=named(fc=nn.Linear(dim, width)),
            in_norm=nn.LayerNorm(width),
            layers=nn.ModuleList(self.decoder_layer(width, heads) for _ in range(layers)),
            out_norm=nn.LayerNorm(width),
        )
        self.encoder.label_queries = nn.Parameter(0.02 * torch.randn(outputs, width))
        self.gcn = None
        if gcn:
            self.gcn = named(gc1=self.graph_layer(300, 512), gc2=self.graph_layer(512, width))
            self.gcn.nodes = nn.Parameter(0.02 * torch.randn(outputs, 300))
            self.gcn.register_buffer("adj", 0.75 * torch.eye(outputs) + 0.25 * torch.eye(outputs).roll(1, 0))
            self.fusion_bias = nn.Parameter(torch.zeros(outputs))
        else:
            self.encoder.cls_weight = nn.Parameter(0.02 * torch.randn(outputs, width))
            self.encoder.cls_bias = nn.Parameter(torch.zeros(outputs))

    @staticmethod
    def decoder_layer(width, heads):
        return named(
            self_attn=nn.MultiheadAttention(width, heads, dropout=0.1),
            cross_attn=nn.MultiheadAttention(width, heads, dropout=0.1),
            ffn=nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Dropout(0.1), nn.Linear(4 * width, width)),
            **{f"norm_q{index}": nn.LayerNorm(width) for index in (1, 2, 3)},
        )

    @staticmethod
    def graph_layer(before, after):
        weight = nn.init.xavier_uniform_(torch.empty(before, after))
        return nn.ParameterDict({"weight": weight, "bias": torch.zeros(after)})

    def forward(self, bag, truth):
        encoder, gcn = self.encoder, self.gcn
        patches, q = encoder.in_norm(encoder.in_proj.fc(bag)), encoder.label_queries
        for layer in encoder.layers:
            normed = layer.norm_q1(q)
            q = q + F.dropout(layer.self_attn(normed, normed, normed)[0], 0.1, self.training)
            found, attention = layer.cross_attn(layer.norm_q2(q), patches, patches)
            q = q + F.dropout(found, 0.1, self.training)
            q = q + F.dropout(layer.ffn(layer.norm_q3(q)), 0.1, self.training)
        if gcn is None:
            weight, bias = encoder.cls_weight, encoder.cls_bias
        else:
            hidden = F.leaky_relu(gcn.adj @ (gcn.nodes @ gcn.gc1.weight) + gcn.gc1.bias, 0.2)
            weight, bias = gcn.adj @ (hidden @ gcn.gc2.weight) + gcn.gc2.bias, self.fusion_bias
        logits = (encoder.out_norm(q) * weight).sum(-1) + bias
        return Result(logits, attention, truth.loss(logits))


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.fn = named(net=named(**{"0": nn.Linear(width, 8 * width), "2": nn.Linear(4 * width, width)}))

    def forward(self, x):
        value, gate = self.fn.net["0"](self.norm(x)).chunk(2, -1)
        return x + F.dropout(self.fn.net["2"](value * F.gelu(gate)), 0.2, self.training)


def projections(dim, width, inner):
    return named(
        to_q=nn.Linear(width, inner, bias=False),
        to_kv=nn.Linear(dim, 2 * inner, bias=False),
        to_out=nn.Linear(inner, width),
    )


class DQMIL(nn.Module):
    def __init__(self, dim, outputs, only=None, distillation="paper", width=512, latents=1024, heads=8):
        super().__init__()
        self.only, self.distillation, self.heads = only, distillation, heads
        self.latents = nn.Parameter(0.02 * torch.randn(latents, width))
        self.score_latents = nn.Parameter(0.02 * torch.randn(1, width))
        cross = named(fn=projections(dim, width, width), norm=nn.LayerNorm(width), norm_context=nn.LayerNorm(dim))
        cross.fn.update({"to_score_q": nn.Linear(width, width, bias=False), "to_score_out": nn.Linear(width, width)})
        among = named(fn=projections(width, width, 64 * heads), norm=nn.LayerNorm(width))
        blocks = nn.ModuleList([nn.ModuleList([among, FeedForward(width)])])
        self.layers = nn.ModuleList([nn.ModuleList([cross, FeedForward(width), FeedForward(width), blocks])])
        self.to_logits, self.to_score_logits = (
            nn.Sequential(nn.Identity(), nn.LayerNorm(width), nn.Linear(width, outputs)) for _ in range(2)
        )

    def latent_path(self, keys, values):
        cross, feed, _, ((among, last_feed),) = self.layers[0]
        attention = (cross.fn.to_q(cross.norm(self.latents)) @ keys.T / keys.shape[1] ** 0.5).softmax(-1)
        x = feed(self.latents + cross.fn.to_out(F.dropout(attention, 0.2, self.training) @ values))
        normed = among.norm(x)
        q, k, v = (
            part.view(len(x), self.heads, 64).transpose(0, 1)
            for part in (among.fn.to_q(normed), *among.fn.to_kv(normed).chunk(2, -1))
        )
        mixed = F.dropout((q @ k.mT / 8).softmax(-1), 0.2, self.training) @ v
        token = last_feed(x + among.fn.to_out(mixed.transpose(0, 1).flatten(1))).mean(0)
        return self.to_logits(token), attention.mean(0, keepdim=True), token

    def mil_path(self, keys, values):
        cross, _, feed, _ = self.layers[0]
        attention = (cross.fn.to_score_q(self.score_latents) @ keys.T / keys.shape[1] ** 0.5).softmax(-1)
        token = feed(self.score_latents + cross.fn.to_score_out(attention @ values))[0]
        return self.to_score_logits(token), attention, token

    def forward(self, bag, truth):
        cross = self.layers[0][0]
        keys, values = cross.fn.to_kv(cross.norm_context(bag)).chunk(2, -1)
        if self.only:
            logits, attention, _ = (self.mil_path if self.only == "mil" else self.latent_path)(keys, values)
            return Result(logits, attention, truth.loss(logits))
        sa, _, t_sa = self.latent_path(keys, values)
        mil, attention, t_mil = self.mil_path(keys, values)
        blended = (truth.probabilities(sa) + truth.probabilities(mil)) / 2
        if self.distillation is None:
            return Result(sa, attention, truth.probability_loss(blended), blended)
        if self.distillation == "paper":
            p, q = truth.distributions(sa), truth.distributions(mil)
            distillation, hint = (p * (p / q).log()).sum(1).mean(), ((t_sa - t_mil) ** 2).sum()
        else:
            p, q = truth.distributions(sa / 3), truth.distributions(mil / 3)
            distillation, hint = -(p * q.log()).sum(1).mean(), torch.dist(t_sa, t_mil)
        loss = truth.loss(sa) + 0.7 * truth.loss(mil) + 0.3 * distillation + 0.03 * hint
        return Result(sa, attention, loss, blended)
