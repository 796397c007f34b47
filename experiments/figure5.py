"""The paper's Figure 5: the sweep over λ."""

from experiments.common import parse
from experiments.sweep import sweep
from mgtl_tf.report.figures import canvas


def main() -> None:
    tasks, args = parse(__doc__)
    figure, panels = canvas(len(tasks))
    for task, panel in zip(tasks, panels, strict=True):
        sweep(task, "Game.immediate_weight", [0.0, 0.1, 0.3, 0.6, 1.0], panel)
    figure.savefig(args.out / "figure5.png", dpi=150)


if __name__ == "__main__":
    main()
