"""All that turnlab remembers of its earlier releases. No other module knows that there were any."""
