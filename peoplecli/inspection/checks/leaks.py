from peoplecli.inspection.checks import find_leaks as find_leaks
