"""The paper's Figure 7: kept (blue) and target rows, as the discriminator sees them over time."""

import numpy as np

from experiments.common import parse
from experiments.features import scatter, snapshots
from mgtl_tf.report.figures import canvas


def main() -> None:
    tasks, args = parse(__doc__)
    for task in tasks:
        with task.build() as method:
            taken = snapshots(method)
        figure, panels = canvas(4, columns=4)
        for panel, place in zip(panels, np.linspace(0, len(taken) - 1, 4, dtype=int), strict=True):
            step, probability, source, target = taken[place]
            scatter(panel, f"step {step}", source[probability >= method.threshold], target)
        figure.savefig(args.out / f"figure7-{task.name}.png", dpi=150)


if __name__ == "__main__":
    main()
