"""The options, and the small languages of their values. Every pytest run imports this, so it stays light."""
