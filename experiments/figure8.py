"""The paper's Figure 8: source rows (blue) by their final keep probability, beside the target."""

from itertools import pairwise

from experiments.common import parse
from experiments.features import scatter, snapshots
from mgtl_tf.report.figures import canvas


def main() -> None:
    tasks, args = parse(__doc__)
    for task in tasks:
        with task.build() as method:
            _, probability, source, target = snapshots(method)[-1]
        figure, panels = canvas(4, columns=4)
        for panel, (low, high) in zip(panels, pairwise([0, 0.1, 0.5, 0.9, 1]), strict=True):
            within = (probability >= low) & (probability <= high)
            scatter(panel, f"{low} to {high}", source[within], target)
        figure.savefig(args.out / f"figure8-{task.name}.png", dpi=150)


if __name__ == "__main__":
    main()
