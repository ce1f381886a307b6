"""From a spreadsheet and its images to prepared examples, split by patient."""
