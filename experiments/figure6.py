"""The paper's Figure 6: a column's distribution in source, kept rows and target, as λ rises."""

from dataclasses import replace

from experiments.common import parse, show
from experiments.table3 import trained_shifts
from mgtl_tf.report.figures import shifts


def main() -> None:
    tasks, args = parse(__doc__, column="age")
    for task in tasks:
        panels = []
        for weight in (0.1, 0.3, 0.6, 1.0):
            with task.build([f"Game.immediate_weight={weight}"]) as method:
                fields = {field.name: field for field in trained_shifts(method)}
            panels.append(replace(fields[args.column], name=f"{args.column}, λ = {weight}"))
        shifts(panels).savefig(args.out / f"figure6-{task.name}.png", dpi=150)
        print(f"{task.name}: Wasserstein distance to the target")
        show({panel.name: panel.distances for panel in panels})


if __name__ == "__main__":
    main()
