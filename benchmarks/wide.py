"""Every feature through every interface, beside the fastest peer or else a bare read.

Prints Markdown. It takes half an hour, and 8 GB in the temporary folder. Linux only.
Usage: python benchmarks/wide.py [SECTION ...]
"""

import sys

if __name__ == "__main__":
    import wide_interfaces  # Not above, where each worker would import the peers too.
    import wide_memory
    import wide_stored

    for section in (*wide_memory.SECTIONS, *wide_interfaces.SECTIONS, *wide_stored.SECTIONS):
        if section.__name__ in sys.argv or len(sys.argv) == 1:
            print(f"\n### {section.__name__}\n\n| Work | dquant | Beside | Ratio | MB |")
            print("|---|---|---|---|---|")
            section()
