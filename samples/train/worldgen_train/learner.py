"""One step of training, which a GPU replays as a CUDA graph."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from worldgen_train.dit import Weights
from worldgen_train.forcing import forcing_loss
from worldgen_train.imitation import imitation_loss
from worldgen_train.pilot import PilotSpec
from worldgen_train.recipes import Recipe
from worldgen_train.sources import Clips, Source
from worldgen_train.weights import DATA_TENSORS

VALIDATION_BATCHES = 16
STEPS_BEFORE_CAPTURE = 3  # they make the optimiser's state and the libraries' workspaces
# cuDNN's attention is left out: it compiles kernels on first use.
ATTENTION = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


class Muon:
    """Momentum whose steps are made orthogonal.

    Unlike torch.optim.Muon it takes its rate from a tensor, as a CUDA graph needs, and treats all
    matrices of one shape in one batch.
    """

    MOMENTUM, WEIGHT_DECAY = 0.95, 0.02

    def __init__(self, matrices: list[Tensor], rate: Tensor) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self.groups, self.rate = list(by_shape.values()), rate
        self.momenta = [group[0].new_zeros(len(group), *group[0].shape) for group in self.groups]

    @staticmethod
    def orthogonal(x: Tensor) -> Tensor:
        """Five Newton-Schulz steps bring the singular values of each matrix near 1."""
        if x.shape[1] > x.shape[2]:
            return Muon.orthogonal(x.mT).mT
        x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-7)
        x = x.bfloat16() if x.is_cuda else x
        for _ in range(5):
            gram = x @ x.mT
            mixer = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            x = torch.baddbmm(x, mixer, x, beta=3.4445)
        return x.float()

    @torch.no_grad()
    def step(self) -> None:
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradients = torch.stack([matrix.grad for matrix in group])
            momentum.lerp_(gradients, 1 - self.MOMENTUM)
            direction = self.orthogonal(gradients.lerp(momentum, self.MOMENTUM))
            rows, columns = group[0].shape
            change = max(1, rows / columns) ** 0.5 * direction
            change = self.rate * (change + self.WEIGHT_DECAY * torch.stack(group))
            torch._foreach_sub_(group, list(change.contiguous().unbind()))


def is_learned(name: str, recipe: Recipe) -> bool:
    if name.startswith("rope_seq."):
        return recipe.spec.rope_type == "learn" and bool(attention_blocks(recipe))
    return name not in ("time_emb.pe", *DATA_TENSORS)


def attention_blocks(recipe: Recipe) -> int:
    return recipe.spec.n_blocks - len(recipe.spec.retention_layers)


def is_block_matrix(name: str, tensor: Tensor) -> bool:
    special = any(part in name for part in ("modulation", "decay", ".b_"))
    return name.startswith("blocks.") and tensor.ndim == 2 and not special


class Learner:
    """Owns the weights and the optimisers. `use_graph` needs a CUDA device."""

    def __init__(self, weights: Weights, recipe: Recipe, device: str, use_graph: bool) -> None:
        self.recipe, self.use_graph = recipe, use_graph
        self.weights = {name: tensor.to(device) for name, tensor in weights.items()}
        learned = {k: v.requires_grad_() for k, v in self.weights.items() if is_learned(k, recipe)}
        self.learned = list(learned.values())
        self.matrix_rate = torch.tensor(recipe.matrix_rate, device=device)
        self.other_rate = torch.tensor(recipe.other_rate, device=device)
        self.muon = Muon([v for k, v in learned.items() if is_block_matrix(k, v)], self.matrix_rate)
        self.adam = torch.optim.AdamW(
            [v for k, v in learned.items() if not is_block_matrix(k, v)],
            lr=self.other_rate,
            betas=(0.9, 0.95),
            weight_decay=0,
            fused=True,
            capturable=use_graph,
        )
        # Sums since take_totals(): steps, loss, and the two recall counts.
        self.totals = torch.zeros(4, device=device)
        self.stream = torch.cuda.Stream() if use_graph else None
        self.eager_steps = 0
        self.captured: tuple[torch.cuda.CUDAGraph, Clips] | None = None

    def step(self, clips: Clips, rate: float) -> None:
        """`rate` is a share of the recipe's learning rates."""
        self.matrix_rate.fill_(rate * self.recipe.matrix_rate)
        self.other_rate.fill_(rate * self.recipe.other_rate)
        if not self.use_graph:
            self._learn(clips)
        elif self.eager_steps < STEPS_BEFORE_CAPTURE:
            self._warm_up(clips)
        else:
            self._replay(clips)

    def take_totals(self) -> list[float]:
        """Waits for the device."""
        totals: list[float] = self.totals.tolist()
        self.totals.zero_()
        return totals

    def state(self) -> dict[str, Any]:
        weights = {name: tensor.detach() for name, tensor in self.weights.items()}
        adam = self.adam.state_dict()["state"]
        return {"weights": weights, "muon": self.muon.momenta, "adam": adam}

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        """Before the first step."""
        for name, tensor in self.weights.items():
            tensor.copy_(state["weights"][name])
        for momentum, saved in zip(self.muon.momenta, state["muon"], strict=True):
            momentum.copy_(saved)
        self.adam.load_state_dict(self.adam.state_dict() | {"state": state["adam"]})
        self.adam.param_groups[0]["lr"] = self.other_rate  # loading made a copy of it

    @torch.no_grad()
    def validate(self, source: Source) -> float:
        """The loss on the same clips and noise every time, without moving training's generator."""
        cards = [self.totals.device] if self.totals.is_cuda else []
        with torch.random.fork_rng(cards), sdpa_kernel(ATTENTION):
            torch.manual_seed(0)
            losses = [self._loss(source.sample())[0] for _ in range(VALIDATION_BATCHES)]
        return float(torch.stack(losses).mean())

    def _loss(self, clips: Clips) -> tuple[Tensor, Tensor]:
        if not isinstance(self.recipe.spec, PilotSpec):
            return forcing_loss(self.weights, self.recipe, clips)
        loss = imitation_loss(self.weights, self.recipe.spec, clips, self.recipe.wear)
        return loss, loss.new_zeros(2)

    def _learn(self, clips: Clips) -> None:
        with sdpa_kernel(ATTENTION):
            loss, counts = self._loss(clips)
            loss.backward()
        torch.nn.utils.clip_grad_norm_(self.learned, 1.0)
        self.muon.step()
        self.adam.step()
        for tensor in self.learned:
            tensor.grad = None  # so that a captured backward pass writes, and does not add
        loss = loss.detach()[None]
        self.totals += torch.cat((torch.ones_like(loss), loss, counts))

    def _warm_up(self, clips: Clips) -> None:
        """Capture needs the first steps to run away from the default stream."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            self._learn(clips)
        torch.cuda.synchronize()
        self.eager_steps += 1

    def _replay(self, clips: Clips) -> None:
        if self.captured is None:
            inputs = Clips(*(None if x is None else x.clone() for x in vars(clips).values()))
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream):
                self._learn(inputs)
            self.captured = graph, inputs
        graph, inputs = self.captured
        for name, tensor in vars(inputs).items():
            if tensor is not None:
                tensor.copy_(getattr(clips, name))
        graph.replay()
