"""The game behind the sample Pong model: many courts at once, drawn with sub-pixel coverage.

Actions: 0 unknown, 1 stay, 2 up, 3 down. A frame's action is the move that led to it.
The player has the cyan paddle on the right; the red one follows the ball.
"""

import torch
from torch import Tensor

SIZE, BALL, PADDLE_W, PADDLE_H = 32, 3.0, 2.0, 8.0
LEFT_X, RIGHT_X = 2.0, 30.0
BALL_VX, BALL_VY, PLAYER_V, RIVAL_V = 0.8, 0.8, 1.0, 0.6
COURT, NET = (14, 22, 40), (44, 58, 88)
WHITE, RED, CYAN = (255, 255, 255), (250, 80, 70), (40, 230, 240)


class Courts:
    """`n` games at random starts. Each value is [n]."""

    def __init__(self, n: int, device: str = "cpu") -> None:
        self.n, self.device = n, device
        self.x, (self.y, self.vx, self.vy) = self.uniform(6, 26), self._serve()
        self.rival, self.player = self.uniform(4, 28), self.uniform(4, 28).round()
        # The balls that have come to the player's paddle, and those that it has sent back.
        self.reached, self.returned = torch.zeros(2, n, dtype=torch.long, device=device)

    def uniform(self, lo: float, hi: float) -> Tensor:
        return lo + (hi - lo) * torch.rand(self.n, device=self.device)

    def state(self) -> Tensor:
        """[n, 4]: ball x, ball y, rival y, player y"""
        return torch.stack((self.x, self.y, self.rival, self.player), -1)

    def tracking_action(self) -> Tensor:
        return 1 + (self.y < self.player - 2) + 2 * (self.y > self.player + 2)

    def step(self, action: Tensor) -> None:
        move = PLAYER_V * ((action == 3).float() - (action == 2).float())
        self.player = (self.player + move).clamp(4, 28)
        self.rival = (self.rival + (self.y - self.rival).clamp(-RIVAL_V, RIVAL_V)).clamp(4, 28)
        x, y, vx, vy = self.x + self.vx, self.y + self.vy, self.vx, self.vy
        # Bounce off the walls, then off the paddles; a miss serves again.
        inside = y.clamp(BALL / 2, SIZE - BALL / 2)
        y, vy = 2 * inside - y, torch.where(inside != y, -vy, vy)
        reach = (PADDLE_W + BALL) / 2
        sides = ((LEFT_X + reach, self.rival, -1), (RIGHT_X - reach, self.player, 1))
        for face, paddle, side in sides:
            crossed = (side * (x - face) >= 0) & (side * (x - vx - face) < 0)
            hit = crossed & ((y - paddle).abs() <= (PADDLE_H + BALL) / 2)
            x, vx = torch.where(hit, 2 * face - x, x), torch.where(hit, -vx, vx)
            vy = torch.where(hit, (0.6 * vy + 0.15 * (y - paddle)).clamp(-BALL_VY, BALL_VY), vy)
            if side == 1:
                self.reached, self.returned = self.reached + crossed, self.returned + hit
        out = (x < BALL / 2) | (x > SIZE - BALL / 2)
        self.x = torch.where(out, SIZE / 2, x)
        self.y, self.vx, self.vy = (
            torch.where(out, new, old) for new, old in zip(self._serve(), (y, vx, vy), strict=True)
        )

    def _serve(self) -> tuple[Tensor, Tensor, Tensor]:
        y, direction = self.uniform(10, 22), self.uniform(-1, 1).sign()
        return y, BALL_VX * direction, self.uniform(-BALL_VY, BALL_VY)


def simulate(
    n: int, frames: int, device: str = "cpu", settle: int = 120, tracked: int = 0
) -> tuple[Tensor, Tensor]:
    """States [n, frames, 4] and actions [n, frames]. The last `tracked` all follow the ball."""
    courts = Courts(n, device)
    skill, held = courts.uniform(-0.5, 1.2), torch.ones(n, dtype=torch.long, device=device)
    tracking = courts.uniform(0, 1) < skill
    states, actions = [], []
    for frame in range(-settle, frames):
        # The player alternates between following the ball and holding a random key.
        switch = courts.uniform(0, 1) < 0.12
        held = torch.where(switch, torch.randint(1, 4, (n,), device=device), held)
        tracking = torch.where(switch, courts.uniform(0, 1) < skill, tracking)
        action = torch.where(tracking | (frame >= frames - tracked), courts.tracking_action(), held)
        courts.step(action)
        if frame >= 0:
            states.append(courts.state())
            actions.append(action)
    return torch.stack(states, 1), torch.stack(actions, 1)


def draw(states: Tensor) -> Tensor:
    """[..., 4] -> [..., 3, SIZE, SIZE] in [-1, 1]"""
    edge = torch.arange(SIZE, device=states.device)

    def cover(centre: Tensor | float, extent: float) -> Tensor:
        """The share of each row or column of pixels that a span covers."""
        middle = torch.as_tensor(centre, device=states.device)[..., None]
        low, high = middle - extent / 2, middle + extent / 2
        return (torch.minimum(high, edge + 1) - torch.maximum(low, edge)).clamp(0, 1)

    def colour(rgb: tuple[int, int, int]) -> Tensor:
        return torch.tensor(rgb, device=states.device)[:, None, None] / 127.5 - 1

    x, y, rival, player = states.unbind(-1)
    image = colour(COURT)
    for rows, cols, rgb in (
        (((edge + 1) % 4 >= 2).float(), cover(SIZE / 2, 2), NET),
        (cover(rival, PADDLE_H), cover(LEFT_X, PADDLE_W), RED),
        (cover(player, PADDLE_H), cover(RIGHT_X, PADDLE_W), CYAN),
        (cover(y, BALL), cover(x, BALL), WHITE),
    ):
        image = image + (rows[..., None, :, None] * cols[..., None, None, :]) * (
            colour(rgb) - image
        )
    return image
