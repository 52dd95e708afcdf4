collect_ignore = ["hil"]  # hil/suites links to suites/, which would otherwise run twice
